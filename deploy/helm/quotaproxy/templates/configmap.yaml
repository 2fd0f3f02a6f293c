apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "quotaproxy.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "quotaproxy.labels" . | nindent 4 }}
data:
  quotaproxy.yaml: |
    {{- include "quotaproxy.config" . | nindent 4 }}
