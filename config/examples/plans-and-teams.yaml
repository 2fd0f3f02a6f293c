# Limits that follow the labels of namespaces, beside kube-apiserver as in
# kubernetes.yaml. Tenants must not be able to edit those labels.
#
#   kubectl label namespace shop plan=large example.com/team=payments
version: 1

listen: 127.0.0.1:23790
tls:
  cert_file: /etc/kubernetes/pki/etcd/server.crt
  key_file: /etc/kubernetes/pki/etcd/server.key
  client_ca_file: /etc/kubernetes/pki/etcd/ca.crt

etcd:
  endpoints: ["https://127.0.0.1:2379"]
  tls:
    ca_file: /etc/kubernetes/pki/etcd/ca.crt
    cert_file: /etc/kubernetes/pki/apiserver-etcd-client.crt
    key_file: /etc/kubernetes/pki/apiserver-etcd-client.key
  forward:
    identity: shared  # kube-apiserver is the only client

quotas:
  # namespaces/shop: a limit for each namespace, chosen by its plan.
  - name: namespaces
    kubernetes: {per: namespace}
    mode: hard
    max_bytes: 50MiB  # with no plan
    overrides:  # the first that applies wins
      - {match: "ci-*", labels: "plan", max_bytes: 100MiB}  # on any plan
      - {labels: "plan=medium", max_bytes: 200MiB}
      - {labels: "plan in (large, xl)", max_bytes: 1GiB}

  # teams/payments: one budget for all the namespaces of a team.
  - name: teams
    kubernetes: {per: label, label: example.com/team}
    mode: hard
    max_bytes: 2GiB
    overrides:
      - {match: payments, max_bytes: 4GiB}

# Reads the labels, and sends Warning Events. deploy/kubeadm/rbac.yaml has the rights.
apiserver:
  kubeconfig: /etc/quotaproxy/kubeconfig
  #rule: namespaces  # also lets a ResourceQuota set a limit, up to the plan's
