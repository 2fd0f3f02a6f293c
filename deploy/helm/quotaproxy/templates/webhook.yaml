{{- if .Values.webhook.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "quotaproxy.name" . }}-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "quotaproxy.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "quotaproxy.selector" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
{{- if include "quotaproxy.inCluster" . }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ include "quotaproxy.clusterName" . }}
  labels:
    {{- include "quotaproxy.labels" . | nindent 4 }}
  {{- with .Values.webhook.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
webhooks:
  - name: etcd.quotaproxy.io
    admissionReviewVersions: [v1]
    sideEffects: None
    # A webhook that is down must block nothing.
    failurePolicy: Ignore
    timeoutSeconds: 2
    clientConfig:
      service:
        name: {{ include "quotaproxy.name" . }}-webhook
        namespace: {{ .Release.Namespace | quote }}
        port: 443
        path: /validate
      {{- with .Values.webhook.caBundle }}
      caBundle: {{ b64enc . }}
      {{- end }}
    rules:
      - {apiGroups: ["*"], apiVersions: ["*"], resources: ["*"], operations: [CREATE, UPDATE], scope: Namespaced}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: {{ concat (list "kube-system" "kube-node-lease" "kube-public" .Release.Namespace) .Values.webhook.exceptNamespaces | uniq | toJson }}
    matchConditions:
      # These are frequent, and no person reads the answer.
      - name: not-events-or-leases
        expression: "!(request.resource.resource in ['events', 'leases'])"
{{- end }}
{{- end }}
