# All that the configuration's apiserver section needs, for a kubeconfig of the
# user "quotaproxy". Leave out the rights of what you do not use.
# By hand, write the kubeconfig with "kubeadm kubeconfig user --client-name quotaproxy",
# check its server address, and renew it within a year.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quotaproxy
rules:
  # For apiserver.rule.
  - {apiGroups: [""], resources: [resourcequotas], verbs: [list, watch]}
  - {apiGroups: [""], resources: [resourcequotas/status], verbs: [patch]}
  # For rules that read labels.
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  # For the Warning Events that tell a namespace what to delete.
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: quotaproxy
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: quotaproxy}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: quotaproxy}
