# One secured etcd, shared by several teams. Each client shows its own
# certificate and keeps exactly the rights that etcd's auth gives it.
version: 1

listen: 0.0.0.0:23790
advertise_urls: ["https://quotaproxy.example.com:23790"]  # keeps clients that discover members on the proxy
tls:
  cert_file: /etc/quotaproxy/tls/server.crt
  key_file: /etc/quotaproxy/tls/server.key
  client_ca_file: /etc/quotaproxy/tls/clients-ca.crt

etcd:
  endpoints:
    - https://etcd-1.example.com:2379
    - https://etcd-2.example.com:2379
    - https://etcd-3.example.com:2379
  tls:  # the proxy's own identity: it needs to read the whole keyspace
    ca_file: /etc/quotaproxy/etcd/ca.crt
    cert_file: /etc/quotaproxy/etcd/quotaproxy.crt
    key_file: /etc/quotaproxy/etcd/quotaproxy.key
  forward:
    identity: client
    certs_dir: /etc/quotaproxy/clients  # CN.crt and CN.key for each client

quotas:
  # One group over two prefixes.
  - name: billing
    prefixes: [/billing/, /locks/billing/]
    mode: hard
    max_bytes: 100MiB
    max_keys: 50000
    max_write_rate: 64MiB/min  # a fixed budget, whatever room etcd has

  # One group for each tenant: tenants/acme, tenants/globex, and so on.
  - name: tenants
    prefixes: ["/t/{tenant}/", "/locks/*/{tenant}/"]
    mode: hard
    max_bytes: 10MiB
    overrides:  # the first match wins
      - {match: acme, max_bytes: 1GiB}
      - {match: "trial-*", max_bytes: 1MiB, max_keys: 1000}

  # A client that may invent tenant names gets 10MiB for each. This caps the sum.
  - name: all-tenants
    prefixes: [/t/]
    mode: hard
    max_bytes: 1.5GiB
    reserve: 1MiB  # a lock needs room in every group that it is in

  # A capture ends at any character: orders:shop3:17 and vec-shop3/a are in shops/shop3.
  - name: shops
    prefixes: ["orders:{shop}:", "vec-{shop}/"]
    mode: hard
    max_bytes: 10MiB
