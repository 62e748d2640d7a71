---
# Source: nodepulse/templates/cleanup.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nodepulse-cleanup
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: nodepulse
    app.kubernetes.io/instance: "nodepulse"
    app.kubernetes.io/component: cleanup
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: nodepulse
      app.kubernetes.io/instance: "nodepulse"
      app.kubernetes.io/component: cleanup
  template:
    metadata:
      labels:
        app.kubernetes.io/component: cleanup
        app.kubernetes.io/instance: nodepulse
        app.kubernetes.io/name: nodepulse
    spec:
      automountServiceAccountToken: false
      hostNetwork: true
      priorityClassName: "system-node-critical"
      nodeSelector: {"kubernetes.io/os":"linux"}
      imagePullSecrets: []
      tolerations: [{"operator":"Exists"}]
      # This fails, and is tried again, while an agent still runs. So a ready pod means a clean node.
      initContainers:
        - name: cleanup
          args: [cleanup]
          image: "nodepulse:0.1.0"
          imagePullPolicy: IfNotPresent
          env:
            - {name: NODEPULSE_PIN_DIR, value: /host/bpf/nodepulse}
          resources:
            requests: {cpu: 1m, memory: 8Mi}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            privileged: true
          volumeMounts:
            - {name: bpffs, mountPath: /host/bpf}
      containers:
        - name: stay
          args: [cleanup, --stay]
          image: "nodepulse:0.1.0"
          imagePullPolicy: IfNotPresent
          env:
            - {name: NODEPULSE_PIN_DIR, value: /host/bpf/nodepulse}
          resources:
            requests: {cpu: 1m, memory: 8Mi}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            privileged: true
          volumeMounts:
            - {name: bpffs, mountPath: /host/bpf}
      volumes:
        - {name: bpffs, hostPath: {path: "/sys/fs/bpf", type: Directory}}
