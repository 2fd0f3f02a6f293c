# In front of one cluster's etcd, beside kube-apiserver, which is started with
# --etcd-servers=https://127.0.0.1:23790. The paths are kubeadm's.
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
  # namespaces/team-a holds every resource type, custom ones too. Its events go
  # to namespaces/team-a/events. The system namespaces stay in warn mode.
  - name: namespaces
    kubernetes:
      prefix: /registry  # on OpenShift: [/kubernetes.io, /openshift.io]
      per: namespace
      events: 25%
    mode: hard
    max_bytes: 200MiB
    overrides:
      - {match: monitoring, max_bytes: 500MiB}
      - {match: "ci-*", max_bytes: 50MiB}

  # kinds/secrets, kinds/example.com/widgets: shows a runaway resource type,
  # cluster-scoped ones included.
  - name: kinds
    kubernetes: {per: resource}
    max_bytes: 500MiB

# Lets a ResourceQuota set its namespace's limits, up to max_bytes.
apiserver:
  rule: namespaces
  kubeconfig: /etc/quotaproxy/kubeconfig
  max_bytes: 1GiB
