apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "quotaproxy.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "quotaproxy.labels" . | nindent 4 }}
{{- if include "quotaproxy.inCluster" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "quotaproxy.clusterName" . }}
  labels:
    {{- include "quotaproxy.labels" . | nindent 4 }}
rules:
  {{- if dig "rule" "" (.Values.config.apiserver | default dict) }}
  - {apiGroups: [""], resources: [resourcequotas], verbs: [list, watch]}
  - {apiGroups: [""], resources: [resourcequotas/status], verbs: [patch]}
  {{- end }}
  {{- /* A rule that reads labels can be stored in etcd, where the chart does not see it. */}}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "quotaproxy.clusterName" . }}
  labels:
    {{- include "quotaproxy.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "quotaproxy.clusterName" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "quotaproxy.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
