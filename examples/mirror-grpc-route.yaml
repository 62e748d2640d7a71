# Copies 5% of the calls of shop.Shop's method Order from the Service `web` to the Service `shadow`.
# A service mesh would apply this route too, so every call has a rule, and every rule leads to `web`.
apiVersion: gateway.networking.k8s.io/v1
kind: GRPCRoute
metadata:
  name: web-mirror
  labels:
    nodepulse.io/mirror: "true"
  annotations:
    nodepulse.io/mirror-strip-headers: Authorization
spec:
  parentRefs:
    - {group: "", kind: Service, name: web, port: 80}
  rules:
    - matches:
        - method: {service: shop.Shop, method: Order}
      filters:
        - type: RequestMirror
          requestMirror:
            backendRef: {name: shadow, port: 80}
            percent: 5
      backendRefs:
        - {name: web, port: 80}
    - backendRefs:
        - {name: web, port: 80}
