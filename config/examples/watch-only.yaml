# Beside etcd, in nobody's path: there is no client port, and clients stay as they
# are. Open http://127.0.0.1:23791, and after a week run "quotaproxy usage --suggest".
version: 1

listen: off

etcd:
  endpoints: ["http://127.0.0.1:2379"]

quotas:
  # A limit is optional. With one, the writes that hard mode would have refused
  # are counted.
  - name: namespaces
    kubernetes: {prefix: /registry, per: namespace}
    max_bytes: 200MiB
