{{/* Each takes (list . COMPONENT). */}}

{{- define "nodepulse.name" -}}
{{- $root := first . }}
{{- $release := $root.Release.Name }}
{{- $base := ternary $release (printf "%s-nodepulse" $release) (contains "nodepulse" $release) | trunc 50 | trimSuffix "-" }}
{{- ternary $base (printf "%s-%s" $base (last .)) (eq (last .) "agent") }}
{{- end }}

{{- define "nodepulse.selector" -}}
app.kubernetes.io/name: nodepulse
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "nodepulse.metadata" -}}
name: {{ include "nodepulse.name" . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "nodepulse.selector" . | nindent 2 }}
{{- end }}

{{/* A pod's labels and annotations: the user's, and over those the chart's. It takes (list . ANNOTATIONS COMPONENT). */}}
{{- define "nodepulse.podMetadata" -}}
{{- $values := (first .).Values -}}
labels:
  {{- range $key, $value := merge (include "nodepulse.selector" . | fromYaml) ($values.podLabels | default dict) }}
  {{ $key | toYaml }}: {{ $value | toString | toYaml }}
  {{- end }}
{{- with merge (index . 1) ($values.podAnnotations | default dict) }}
annotations:
  {{- range $key, $value := . }}
  {{ $key | toYaml }}: {{ $value | toString | toJson }}
  {{- end }}
{{- end }}
{{- end }}

{{/* The user's affinity. With a canary, each node belongs to one of the two DaemonSets as well. */}}
{{- define "nodepulse.affinity" -}}
{{- $affinity := (first .).Values.affinity | default dict | deepCopy }}
{{- if and (include "nodepulse.hasCanary" (first .)) (has (last .) (list "agent" "canary")) }}
{{- $canary := dict "key" "nodepulse.io/canary" "operator" (ternary "In" "NotIn" (eq (last .) "canary")) "values" (list "true") }}
{{- $terms := dig "nodeAffinity" "requiredDuringSchedulingIgnoredDuringExecution" "nodeSelectorTerms" (list (dict)) $affinity }}
{{- range $terms }}
{{- $_ := set . "matchExpressions" (append (.matchExpressions | default list) $canary) }}
{{- end }}
{{- $_ := merge $affinity (dict "nodeAffinity" (dict "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" $terms))) }}
{{- end }}
{{- with $affinity }}affinity: {{ toJson . }}{{ end }}
{{- end }}

{{/* A ServiceAccount, and the binding to the ClusterRole of its name. */}}
{{- define "nodepulse.account" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "nodepulse.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "nodepulse.name" . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "nodepulse.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "nodepulse.name" . }}
    namespace: {{ (first .).Release.Namespace | quote }}
{{- end }}

{{/* The rest take the root. */}}

{{- define "nodepulse.image" -}}
{{- $version := .Values.image.digest | empty | ternary (printf ":%s" (.Values.image.tag | default .Chart.AppVersion)) (printf "@%s" .Values.image.digest) -}}
image: {{ print .Values.image.repository $version | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "nodepulse.apiServer" -}}
- {name: KUBERNETES_SERVICE_HOST, value: {{ .Values.apiServer.host | quote }}}
- {name: KUBERNETES_SERVICE_PORT, value: {{ .Values.apiServer.port | quote }}}
{{- end }}

{{- define "nodepulse.gatewayRules" -}}
- apiGroups: [gateway.networking.k8s.io]
  resources: [httproutes, grpcroutes, referencegrants]
  verbs: [list, watch]
# To learn whether they are installed, and keep `percent` and `fraction`.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames:
    - httproutes.gateway.networking.k8s.io
    - grpcroutes.gateway.networking.k8s.io
    - referencegrants.gateway.networking.k8s.io
  verbs: [get]
{{- end }}

{{/* Empty for no. `canary` may be absent: `--reuse-values` takes the defaults of the chart that was installed. */}}
{{- define "nodepulse.hasCanary" -}}
{{- if and .Values.observe .Values.canary }}yes{{ end }}
{{- end }}

{{/* Empty for no. `holdNodeRemoval` may be absent, as `canary` may. */}}
{{- define "nodepulse.holdsNodes" -}}
{{- if (.Values.holdNodeRemoval).enabled }}yes{{ end }}
{{- end }}

{{/* Where the agent runs, and so where the cleanup does. */}}
{{- define "nodepulse.onEveryNode" -}}
{{ include "nodepulse.onUntaintedNodes" . }}
tolerations: {{ toJson .Values.tolerations }}
{{- end }}

{{- define "nodepulse.onUntaintedNodes" -}}
{{- /* Helm stores a null that finds no default to remove, and hands it to every later upgrade. */ -}}
{{- $selector := dict -}}
{{- range $key, $value := .Values.nodeSelector -}}
{{- if kindIs "string" $value }}{{ $_ := set $selector $key $value }}{{ end -}}
{{- end -}}
hostNetwork: true
priorityClassName: {{ .Values.priorityClassName | quote }}
nodeSelector: {{ toJson $selector }}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
{{- end }}

{{- define "nodepulse.privileges" -}}
securityContext:
  runAsUser: 0
  readOnlyRootFilesystem: true
  privileged: {{ .Values.privileged }}
  {{- with .Values.seLinuxOptions }}
  seLinuxOptions: {{ toJson . }}
  {{- end }}
  {{- if not .Values.privileged }}
  allowPrivilegeEscalation: false
  capabilities:
    drop: [ALL]
    add: [BPF, PERFMON, NET_ADMIN]
  {{- end }}
{{- end }}

{{- define "nodepulse.noPrivileges" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}
