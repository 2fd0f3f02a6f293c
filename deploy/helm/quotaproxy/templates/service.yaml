{{- if not .Values.watchOnly }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "quotaproxy.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "quotaproxy.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "quotaproxy.selector" . | nindent 4 }}
  ports:
    - {name: client, port: {{ .Values.service.port }}, targetPort: client}
---
{{- end }}
# Apart, so that exposing the client port never exposes this one.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "quotaproxy.name" . }}-admin
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "quotaproxy.labels" . | nindent 4 }}
    app.kubernetes.io/component: admin
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "quotaproxy.selector" . | nindent 4 }}
  ports:
    - {name: admin, port: 23791, targetPort: admin}
