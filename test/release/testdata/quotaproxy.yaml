version: 1
replicas: 2
when_stale: reject
audit_interval: 1d
quotas:
  - name: namespaces
    kubernetes: {per: namespace, events: 10%, except_resources: [leases]}
    mode: hard
    max_bytes: 1KiB
    reserve: 512
  - name: tenants
    prefixes: ["/t/{tenant}/"]
    max_bytes: 10MB
    overrides:
      - {match: "b*", max_keys: 7, max_write_rate: 1MiB/min}
apiserver: {rule: namespaces, kubeconfig: absent.conf, max_bytes: 1MiB}
