# A Deployment whose pods serve until the load balancers have let go of them: see docs/letting-go.md.
# The application's image needs no shell, and the pod passes the restricted Pod Security level.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  # The old pod stays until the load balancer has taken the new pod's node in: its interval times its healthy threshold,
  # and a little more.
  minReadySeconds: 35
  strategy:
    rollingUpdate: {maxSurge: 100%, maxUnavailable: 0}
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
      annotations:
        # Without this, the volume keeps the cluster autoscaler from removing the node.
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: nodepulse
    spec:
      # The hook's timeout, and the time that the application needs after SIGTERM.
      terminationGracePeriodSeconds: 90
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: nodepulse
          image: registry.example.com/nodepulse:0.1.0
          args: [copy, /nodepulse]
          volumeMounts:
            - {name: nodepulse, mountPath: /nodepulse}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      containers:
        - name: app
          image: registry.example.com/web:1
          readinessProbe:
            httpGet: {path: /ready, port: 8080}
            periodSeconds: 1
          lifecycle:
            preStop:
              exec:
                command: [/nodepulse/nodepulse, wait, --timeout=60s]
          # kubelet expands no variable in a hook's command, so the hook reads the last two of these itself.
          env:
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: NODEPULSE_POD, value: $(POD_NAMESPACE)/$(POD_NAME)}
            - {name: NODEPULSE_ADMIN_ADDR, value: "[$(NODE_IP)]:10291"}
          volumeMounts:
            - {name: nodepulse, mountPath: /nodepulse, readOnly: true}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - {name: nodepulse, emptyDir: {}}
