image:
  # Where you pushed the image that `cargo xtask image` made.
  repository: nodepulse
  # Empty for the chart's appVersion.
  tag: ""
  # Such as sha256:…; it takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# These become the flags of the same names, which docs/reference.md describes. Empty or 0 leaves the default.
mode: beside-proxy
datapath: auto
observe: false
interfaces: []
nodePortAddresses: []
probeSources: []
proxyHealthUrl: ""
lease: ""
drainOnTaints: []
drainOnLabels: []
nodeHealthPort: 0
logFormat: text
# For any other flag, such as --mirror-rate=200.
extraArgs: []
# For the agent's container, such as {name: RUST_LOG, value: debug}.
extraEnv: []

# While `observe` is true, the nodes with the label nodepulse.io/canary=true answer, and the others go on observing.
canary: false

# Both are opened at the node's own address. The first serves the pod's probes, status codes and metrics.
monitorPort: 10291
# For HAProxy's agent check; 0 for none.
agentCheckPort: 0

probes:
  enabled: false
# For Services with nodepulse.io/adaptive-weight: see docs/adaptive-weights.md.
adaptiveWeights:
  enabled: false
mirroring:
  enabled: false
  # The Deployment that writes the status of HTTPRoutes and GRPCRoutes. Annotations do not need it.
  routeStatus:
    enabled: true
    resources:
      requests: {cpu: 5m, memory: 32Mi}

# A DaemonSet whose pod, once evicted, does not end until its node is released: see docs/letting-go.md. It adds the
# taints of Karpenter and the cluster autoscaler to drainOnTaints.
holdNodeRemoval:
  enabled: false
  timeoutSeconds: 120
  # For your tainted pools. None may match karpenter.sh/disrupted, or Karpenter does not wait for the pod.
  tolerations: []

# With false, the agent gets CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN, and no other.
privileged: true
# With privileged: false on a node that enforces SELinux, such as {type: spc_t}.
seLinuxOptions: {}

hostPaths:
  bpffs: /sys/fs/bpf
  # Mounted for adaptive weights and mirroring alone.
  cgroup: /sys/fs/cgroup

# Reaches the API server directly, rather than through the `kubernetes` Service and the proxy behind it.
apiServer:
  host: ""
  port: 6443

priorityClassName: system-node-critical
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
# For every pod of the chart.
podLabels: {}
podAnnotations: {}
tolerations:
  - operator: Exists
# There is no CPU limit, since a throttled agent would be late with every change.
resources:
  requests: {cpu: 10m, memory: 64Mi}
  limits: {memory: 512Mi}

# A rollout moves on only after a new agent has been ready for this long.
maxUnavailable: 1
minReadySeconds: 10

monitoring:
  # These two need the Prometheus Operator's CRDs.
  podMonitor: false
  alerts: false
  # A ConfigMap that Grafana's sidecar picks up.
  dashboard: false
  # Added to all three, for your selectors.
  labels: {}

# Instead of all the above, run a DaemonSet that removes the programs and the pins.
cleanup: false
