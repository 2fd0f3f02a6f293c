{{/* Short enough for a Service's name with "-webhook" after it. */}}
{{- define "quotaproxy.name" -}}
{{- ternary .Release.Name (printf "%s-quotaproxy" .Release.Name) (contains "quotaproxy" .Release.Name) | trunc 55 | trimSuffix "-" -}}
{{- end -}}

{{/* For objects outside any namespace, which two releases must not share. */}}
{{- define "quotaproxy.clusterName" -}}
{{ include "quotaproxy.name" . }}.{{ .Release.Namespace }}
{{- end -}}

{{- define "quotaproxy.url" -}}
{{ if .Values.secrets.server }}https{{ else }}http{{ end }}://{{ include "quotaproxy.name" . }}.{{ .Release.Namespace }}.svc:{{ .Values.service.port }}
{{- end -}}

{{- define "quotaproxy.selector" -}}
app.kubernetes.io/name: quotaproxy
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "quotaproxy.labels" -}}
{{ include "quotaproxy.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end -}}

{{/* Not empty if the proxy talks to the API server of the cluster it runs in. */}}
{{- define "quotaproxy.inCluster" -}}
{{- if and (kindIs "map" .Values.config.apiserver) (not .Values.secrets.kubeconfig) }}true{{ end -}}
{{- end -}}
