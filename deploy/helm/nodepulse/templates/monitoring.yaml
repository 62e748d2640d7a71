{{- define "nodepulse.monitoringMetadata" -}}
{{ include "nodepulse.metadata" (list . "agent") }}
  {{- with .Values.monitoring.labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- if not .Values.cleanup }}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "nodepulse.monitoringMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- omit (include "nodepulse.selector" (list . "agent") | fromYaml) "app.kubernetes.io/component" | toYaml | nindent 6 }}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [agent, canary]}
  podMetricsEndpoints:
    - port: monitor
      # Keeps `namespace` for the Service that a series is about, rather than for the agent's pod.
      honorLabels: true
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
        - {targetLabel: job, replacement: nodepulse}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "nodepulse.monitoringMetadata" . | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "nodepulse.monitoringMetadata" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  nodepulse.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
{{- end }}
