# One cap on all tenants, beside kube-apiserver as in kubernetes.yaml. When it is
# reached, the control plane still writes and Nodes still join. It needs no
# access to the Kubernetes API.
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
  # Every namespaced object, but for those of the control plane and the platform.
  - name: all-tenants
    kubernetes:
      per: cluster
      scope: namespaced
      except_namespaces: ["kube-*", ingress, monitoring]
    mode: hard
    max_bytes: 1GiB

  # Keeps one namespace from taking all of that.
  - name: namespaces
    kubernetes: {per: namespace, except_namespaces: ["kube-*", ingress, monitoring]}
    mode: hard
    max_bytes: 200MiB

  # cluster-objects/minions, cluster-objects/example.com/reports: shows a runaway
  # type among the objects that have no namespace, and refuses nothing.
  - name: cluster-objects
    kubernetes: {per: resource, scope: cluster}
    max_bytes: 100MiB
