# /etc/quotaproxy/quotaproxy.yaml on each control-plane node, for pod.yaml.
# It measures and warns, and refuses nothing.
version: 1

listen: 127.0.0.1:23790
admin:
  listen: 127.0.0.1:23791  # pod.yaml's probes use this address
data_dir: /var/lib/quotaproxy
replicas: 3  # the number of control-plane nodes

# To kube-apiserver the proxy shows etcd's certificate, and to etcd it shows
# kube-apiserver's. So neither needs a new CA, and kubeadm renews both.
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
    identity: shared

# In hard mode, no namespace can fill etcd with old revisions or small objects.
database:
  mode: warn
  #quota: 2GiB  # etcd's --quota-backend-bytes: needed before etcd 3.6

quotas:
  - name: namespaces
    kubernetes: {prefix: /registry, per: namespace}
    mode: warn
    max_bytes: 200MiB

  # Shows a runaway resource type, cluster-scoped ones included.
  - name: kinds
    kubernetes: {prefix: /registry, per: resource}
    max_bytes: 500MiB

# Uncomment for labels, Events and limits from ResourceQuotas (rbac.yaml), and
# for warnings in kubectl (webhook.yaml).
#apiserver:
#  rule: namespaces
#  kubeconfig: /etc/quotaproxy/kubeconfig
#  max_bytes: 1GiB
#  webhook:
#    listen: 127.0.0.1:23792
#    cert_file: /etc/kubernetes/pki/etcd/server.crt
#    key_file: /etc/kubernetes/pki/etcd/server.key
