# A first configuration: it measures and warns, and refuses nothing. Point
# clients at 127.0.0.1:23790 and open http://127.0.0.1:23791.
version: 1

etcd:
  endpoints: ["http://127.0.0.1:2379"]
log:
  format: console

quotas:
  # One group for each first segment of a key: apps/billing, apps/search.
  - name: apps
    prefixes: ["/{app}/"]
    max_bytes: 100MiB  # with no mode, a limit only warns
    warn_at: 70%

  # Every key, against half of etcd's default quota of 2GiB.
  - name: everything
    prefixes: [""]
    max_bytes: 1GiB
    reserve: 1MiB
