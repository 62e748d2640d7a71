{{- if not .Values.cleanup }}
{{- $agent := list . "agent" }}
{{- $values := .Values }}
{{- $isAdaptive := ($values.adaptiveWeights).enabled }}
{{- $needsCgroup := or $values.mirroring.enabled $isAdaptive }}
{{- if and $values.observe (or $needsCgroup (eq $values.mode "standalone")) }}
{{- fail "observe compares with a service proxy and attaches nothing: it goes with neither mode=standalone nor mirroring nor adaptiveWeights" }}
{{- end }}
{{- if and (ne $values.mode "standalone") (eq $values.datapath "userspace") }}
{{- fail "datapath=userspace needs mode=standalone" }}
{{- end }}
{{- if and (ne $values.mode "standalone") $values.nodeHealthPort (eq (toString $values.proxyHealthUrl) "none") }}
{{- fail "nodeHealthPort beside a service proxy must fail when that does: it does not go with proxyHealthUrl=none" }}
{{- end }}
{{- $drainTaints := $values.drainOnTaints | default list }}
{{- if include "nodepulse.holdsNodes" . }}
{{- $drainTaints = concat $drainTaints (list "karpenter.sh/disrupted:NoSchedule" "ToBeDeletedByClusterAutoscaler") | uniq }}
{{- end }}
{{- $hasCanary := include "nodepulse.hasCanary" . }}
{{- range $component := $hasCanary | empty | ternary (list "agent") (list "agent" "canary") }}
{{- $set := list $ $component }}
{{- $isCanary := eq $component "canary" }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "nodepulse.metadata" $set | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "nodepulse.selector" $set | nindent 6 }}
  minReadySeconds: {{ $values.minReadySeconds }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: {{ $values.maxUnavailable }}
  template:
    metadata:
      {{- /* The pods that the cluster autoscaler evicts from a node ask the agent when they may end. */}}
      {{- include "nodepulse.podMetadata" (list $ (dict "cluster-autoscaler.kubernetes.io/enable-ds-eviction" "false") $component) | nindent 6 }}
    spec:
      serviceAccountName: {{ include "nodepulse.name" $agent }}
      {{- include "nodepulse.onEveryNode" $ | nindent 6 }}
      {{- /* On a node that changes its DaemonSet, the monitor port keeps the new pod waiting for the old to end. */}}
      {{- with include "nodepulse.affinity" $set }}
      {{ . }}
      {{- end }}
      # The node's own resolver, since the cluster's DNS depends on the service proxy.
      dnsPolicy: Default
      containers:
        - name: agent
          {{- include "nodepulse.image" $ | nindent 10 }}
          args:
            - run
            - --mode={{ $values.mode }}
            - --datapath={{ $values.datapath }}
            - --log-format={{ $values.logFormat }}
            - --monitor-addr=[$(NODE_IP)]:{{ $values.monitorPort }}
            {{- with $values.agentCheckPort }}
            - --agent-check-addr=[$(NODE_IP)]:{{ . }}
            {{- end }}
            {{- $lists := dict "interface" $values.interfaces "node-port-addresses" $values.nodePortAddresses "probe-sources" $values.probeSources "drain-on-taint" $drainTaints "drain-on-label" $values.drainOnLabels }}
            {{- range $flag, $items := $lists }}
            {{- with $items }}
            - {{ printf "--%s=%s" $flag (join "," .) | quote }}
            {{- end }}
            {{- end }}
            {{- range $flag, $value := dict "proxy-health-url" $values.proxyHealthUrl "lease" $values.lease "node-health-port" $values.nodeHealthPort }}
            {{- with $value }}
            - {{ printf "--%s=%v" $flag . | quote }}
            {{- end }}
            {{- end }}
            {{- range $flag, $on := dict "observe" (and $values.observe (not $isCanary)) "enable-probes" $values.probes.enabled "enable-adaptive-weights" $isAdaptive "enable-mirroring" $values.mirroring.enabled }}
            {{- if $on }}
            - --{{ $flag }}
            {{- end }}
            {{- end }}
            {{- range $values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: NODEPULSE_PIN_DIR, value: /host/bpf/nodepulse}
            {{- if $needsCgroup }}
            - {name: NODEPULSE_CGROUP_ROOT, value: /host/cgroup}
            {{- end }}
            {{- if $values.apiServer.host }}
            {{- include "nodepulse.apiServer" $ | nindent 12 }}
            {{- end }}
            {{- range $values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: monitor, containerPort: {{ $values.monitorPort }}}
          livenessProbe:
            httpGet: {path: /livez, port: monitor}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: monitor}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson $values.resources }}
          {{- include "nodepulse.privileges" $ | nindent 10 }}
          # Not below /sys, where container runtimes' AppArmor profiles forbid writing.
          volumeMounts:
            - {name: bpffs, mountPath: /host/bpf}
            {{- if $needsCgroup }}
            - {name: cgroup, mountPath: /host/cgroup, readOnly: true}
            {{- end }}
      volumes:
        - {name: bpffs, hostPath: {path: {{ quote $values.hostPaths.bpffs }}, type: Directory}}
        {{- if $needsCgroup }}
        - {name: cgroup, hostPath: {path: {{ quote $values.hostPaths.cgroup }}, type: Directory}}
        {{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "nodepulse.name" $agent }}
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
  {{- if or $values.probes.enabled $needsCgroup }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  {{- end }}
  {{- if $values.mirroring.enabled }}
  {{- include "nodepulse.gatewayRules" . | nindent 2 }}
  {{- end }}
---
{{ include "nodepulse.account" $agent }}
{{- end }}
