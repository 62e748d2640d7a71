# A server that runs in a container or a virtual machine on host-1, with no cluster. Port 30080 of the host says 200 while
# the server passes its probe. The address must not be one of the host's own.
apiVersion: v1
kind: Service
metadata:
  name: backend
  annotations:
    nodepulse.io/probe-period: 500ms
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  healthCheckNodePort: 30080
  ports:
    - port: 80
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: backend
  labels:
    kubernetes.io/service-name: backend
addressType: IPv4
ports:
  - port: 8080
endpoints:
  - addresses: [172.17.0.2]
    nodeName: host-1
---
apiVersion: v1
kind: Pod
metadata:
  name: backend
spec:
  nodeName: host-1
  containers:
    - name: server
      readinessProbe:
        httpGet: {path: /ready, port: 8080}
        periodSeconds: 1
        failureThreshold: 2
status:
  podIP: 172.17.0.2
