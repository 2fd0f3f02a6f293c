{{- if .Values.podDisruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "quotaproxy.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "quotaproxy.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  # While etcd is down every pod is unready, and that must not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "quotaproxy.selector" . | nindent 6 }}
{{- end }}
