{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "quotaproxy.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "quotaproxy.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "quotaproxy.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- if not .Values.watchOnly }}
    - ports: [{port: 23790}]
      from: {{ toJson .Values.networkPolicy.clientsFrom }}
    {{- end }}
    {{- with .Values.networkPolicy.adminFrom }}
    - ports: [{port: 23791}]
      from: {{ toJson . }}
    {{- end }}
    {{- if .Values.webhook.enabled }}
    - ports: [{port: 23792}]
      from: {{ toJson .Values.networkPolicy.webhookFrom }}
    {{- end }}
{{- end }}
