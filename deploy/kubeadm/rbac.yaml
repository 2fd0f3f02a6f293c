# All that the configuration's apiserver section needs, for a kubeconfig of the
# user "quotaproxy".
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quotaproxy
rules:
  - {apiGroups: [""], resources: [resourcequotas], verbs: [list, watch]}
  - {apiGroups: [""], resources: [resourcequotas/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: quotaproxy
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: quotaproxy}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: quotaproxy}
