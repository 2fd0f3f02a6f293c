# Many control planes in one etcd. Each kube-apiserver has its own
# --etcd-prefix, such as /c1, and its own client certificate. They share
# etcd's compaction, so give all the same --etcd-compaction-interval.
version: 1

listen: 0.0.0.0:23790
advertise_urls: ["https://quotaproxy.example.com:23790"]
tls:
  cert_file: /etc/quotaproxy/tls/server.crt
  key_file: /etc/quotaproxy/tls/server.key
  client_ca_file: /etc/quotaproxy/tls/clients-ca.crt

etcd:
  endpoints:
    - https://etcd-1.example.com:2379
    - https://etcd-2.example.com:2379
    - https://etcd-3.example.com:2379
  tls:
    ca_file: /etc/quotaproxy/etcd/ca.crt
    cert_file: /etc/quotaproxy/etcd/quotaproxy.crt
    key_file: /etc/quotaproxy/etcd/quotaproxy.key
  forward:
    identity: client  # etcd tells the control planes apart by CN
    certs_dir: /etc/quotaproxy/clients

quotas:
  # clusters/c1: what one control plane may hold.
  - name: clusters
    kubernetes:
      prefix: "/{cluster}"
      per: cluster
    mode: hard
    max_bytes: 500MiB
    max_concurrency: 32  # so that one control plane's lists do not slow the others
    overrides:
      - {match: "prod-*", max_bytes: 2GiB}

  # hosted/c1/team-a: shows which namespace is filling a cluster.
  - name: hosted
    kubernetes:
      prefix: "/{cluster}"
      per: namespace
      events: shared
    max_bytes: 100MiB
    overrides:
      - {match: "prod-*/*", max_bytes: 400MiB}
