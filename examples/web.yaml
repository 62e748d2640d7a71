# A Service with a health port, and its endpoints: two on worker-1, one on worker-2.
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  healthCheckNodePort: 30080
  ports:
    - name: http
      port: 80
      targetPort: 8080
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: web-1
  labels:
    kubernetes.io/service-name: web
addressType: IPv4
ports:
  - name: http
    port: 8080
endpoints:
  - addresses: [10.244.1.10]
    nodeName: worker-1
    conditions: {ready: true}
  - addresses: [10.244.1.11]
    nodeName: worker-1
    conditions: {ready: true}
  - addresses: [10.244.2.10]
    nodeName: worker-2
    conditions: {ready: true}
