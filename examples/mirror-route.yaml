# Copies 5% of the reads under /api, except logins, from the Service `web` to the Service `shadow`.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: web-mirror
  labels:
    nodepulse.io/mirror: "true"
  annotations:
    nodepulse.io/mirror-methods: GET, HEAD
    nodepulse.io/mirror-strip-headers: Authorization, Cookie
spec:
  parentRefs:
    - {group: "", kind: Service, name: web, port: 80}
  rules:
    - matches:
        - path: {type: PathPrefix, value: /api}
      filters:
        - type: RequestMirror
          requestMirror:
            backendRef: {name: shadow, port: 80}
            percent: 5
    - matches:
        - path: {type: Exact, value: /api/login}
