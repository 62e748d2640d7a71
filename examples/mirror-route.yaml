# Copies 5% of the reads under /api, except logins, from the Service `web` to the Service `shadow`.
# A service mesh would apply this route too, so every request has a rule, and every rule leads to `web`.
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
      backendRefs:
        - {name: web, port: 80}
    - matches:
        - path: {type: Exact, value: /api/login}
      backendRefs:
        - {name: web, port: 80}
    - backendRefs:
        - {name: web, port: 80}
