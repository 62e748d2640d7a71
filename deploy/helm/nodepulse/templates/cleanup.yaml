{{- define "nodepulse.cleaner" -}}
{{ include "nodepulse.image" . }}
env:
  - {name: NODEPULSE_PIN_DIR, value: /host/bpf/nodepulse}
resources:
  requests: {cpu: 1m, memory: 8Mi}
{{ include "nodepulse.privileges" . }}
volumeMounts:
  - {name: bpffs, mountPath: /host/bpf}
{{- end }}

{{- if .Values.cleanup }}
{{- $cleanup := list . "cleanup" }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "nodepulse.metadata" $cleanup | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "nodepulse.selector" $cleanup | nindent 6 }}
  template:
    metadata:
      {{- include "nodepulse.podMetadata" (list . (dict) "cleanup") | nindent 6 }}
    spec:
      automountServiceAccountToken: false
      {{- include "nodepulse.onEveryNode" . | nindent 6 }}
      {{- with include "nodepulse.affinity" $cleanup }}
      {{ . }}
      {{- end }}
      # This fails, and is tried again, while an agent still runs. So a ready pod means a clean node.
      initContainers:
        - name: cleanup
          args: [cleanup]
          {{- include "nodepulse.cleaner" . | nindent 10 }}
      containers:
        - name: stay
          args: [cleanup, --stay]
          {{- include "nodepulse.cleaner" . | nindent 10 }}
      volumes:
        - {name: bpffs, hostPath: {path: {{ quote .Values.hostPaths.bpffs }}, type: Directory}}
{{- end }}
