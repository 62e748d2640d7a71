{{- if and (include "nodepulse.holdsNodes" .) (not .Values.cleanup) }}
{{- $hold := list . "hold" }}
{{- $timeout := .Values.holdNodeRemoval.timeoutSeconds | default 120 | int }}
{{- $tolerations := .Values.holdNodeRemoval.tolerations | default list }}
{{- range $tolerations }}
{{- if and (has (.key | default "") (list "" "karpenter.sh/disrupted")) (has (.effect | default "") (list "" "NoSchedule")) }}
{{- fail "holdNodeRemoval.tolerations must not match karpenter.sh/disrupted:NoSchedule, or Karpenter does not wait: name each key" }}
{{- end }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "nodepulse.metadata" $hold | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "nodepulse.selector" $hold | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      {{- include "nodepulse.podMetadata" (list . (dict "cluster-autoscaler.kubernetes.io/enable-ds-eviction" "true") "hold") | nindent 6 }}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ add $timeout 5 }}
      {{- include "nodepulse.onUntaintedNodes" . | nindent 6 }}
      {{- with include "nodepulse.affinity" $hold }}
      {{ . }}
      {{- end }}
      tolerations: {{ toJson $tolerations }}
      containers:
        - name: hold
          {{- include "nodepulse.image" . | nindent 10 }}
          args:
            - hold
            - --admin-addr=[$(NODE_IP)]:{{ .Values.monitorPort }}
            - --timeout={{ $timeout }}s
          env:
            - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
          resources:
            requests: {cpu: 1m, memory: 8Mi}
          {{- include "nodepulse.noPrivileges" . | nindent 10 }}
{{- end }}
