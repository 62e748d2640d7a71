---
# Source: nodepulse/templates/agent.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodepulse
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: nodepulse
    app.kubernetes.io/instance: "nodepulse"
    app.kubernetes.io/component: agent
---
# Source: nodepulse/templates/agent.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodepulse
rules:
  - apiGroups: [""]
    resources: [services, nodes]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
# Source: nodepulse/templates/agent.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodepulse
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nodepulse
subjects:
  - kind: ServiceAccount
    name: nodepulse
    namespace: "kube-system"

---
# Source: nodepulse/templates/agent.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nodepulse
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: nodepulse
    app.kubernetes.io/instance: "nodepulse"
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: nodepulse
      app.kubernetes.io/instance: "nodepulse"
      app.kubernetes.io/component: agent
  minReadySeconds: 10
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 1
  template:
    metadata:
      labels:
        app.kubernetes.io/component: agent
        app.kubernetes.io/instance: nodepulse
        app.kubernetes.io/name: nodepulse
      annotations:
        cluster-autoscaler.kubernetes.io/enable-ds-eviction: "false"
    spec:
      serviceAccountName: nodepulse
      hostNetwork: true
      priorityClassName: "system-node-critical"
      nodeSelector: {"kubernetes.io/os":"linux"}
      imagePullSecrets: []
      tolerations: [{"operator":"Exists"}]
      # The node's own resolver, since the cluster's DNS depends on the service proxy.
      dnsPolicy: Default
      containers:
        - name: agent
          image: "nodepulse:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --mode=beside-proxy
            - --datapath=auto
            - --log-format=text
            - --monitor-addr=[$(NODE_IP)]:10291
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: NODEPULSE_PIN_DIR, value: /host/bpf/nodepulse}
          ports:
            - {name: monitor, containerPort: 10291}
          livenessProbe:
            httpGet: {path: /livez, port: monitor}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: monitor}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {"limits":{"memory":"512Mi"},"requests":{"cpu":"10m","memory":"64Mi"}}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            privileged: true
          # Not below /sys, where container runtimes' AppArmor profiles forbid writing.
          volumeMounts:
            - {name: bpffs, mountPath: /host/bpf}
      volumes:
        - {name: bpffs, hostPath: {path: "/sys/fs/bpf", type: Directory}}
