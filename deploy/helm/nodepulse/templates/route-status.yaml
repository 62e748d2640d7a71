{{- if and .Values.mirroring.enabled .Values.mirroring.routeStatus.enabled (not .Values.cleanup) }}
{{- $writer := list . "route-status" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "nodepulse.metadata" $writer | nindent 2 }}
spec:
  replicas: 1
  # Two versions that word a status differently would overwrite each other.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "nodepulse.selector" $writer | nindent 6 }}
  template:
    metadata:
      {{- include "nodepulse.podMetadata" (list . (dict) "route-status") | nindent 6 }}
    spec:
      serviceAccountName: {{ include "nodepulse.name" $writer }}
      nodeSelector: {kubernetes.io/os: linux}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      containers:
        - name: route-status
          {{- include "nodepulse.image" . | nindent 10 }}
          args: [route-status, --log-format={{ .Values.logFormat }}]
          {{- if .Values.apiServer.host }}
          env:
            {{- include "nodepulse.apiServer" . | nindent 12 }}
          {{- end }}
          resources: {{ toJson .Values.mirroring.routeStatus.resources }}
          {{- include "nodepulse.noPrivileges" . | nindent 10 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "nodepulse.name" $writer }}
rules:
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [httproutes/status, grpcroutes/status]
    verbs: [patch]
  {{- include "nodepulse.gatewayRules" . | nindent 2 }}
---
{{ include "nodepulse.account" $writer }}
{{- end }}
