# Warnings and a 403 in kubectl. Each kube-apiserver asks the proxy on its own
# node. Replace CA_BUNDLE with the base64 of /etc/kubernetes/pki/etcd/ca.crt.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: quotaproxy
webhooks:
  - name: etcd.quotaproxy.io
    admissionReviewVersions: [v1]
    sideEffects: None
    # The proxy enforces without the webhook, so its failure must block nothing.
    failurePolicy: Ignore
    timeoutSeconds: 2
    clientConfig:
      url: https://127.0.0.1:23792/validate
      caBundle: CA_BUNDLE
    rules:
      - {apiGroups: ["*"], apiVersions: ["*"], resources: ["*"], operations: [CREATE, UPDATE], scope: Namespaced}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, kube-node-lease, kube-public]}
    matchConditions:
      # These are frequent, and no person reads the answer.
      - name: not-events-or-leases
        expression: "!(request.resource.resource in ['events', 'leases'])"
