quotas:
  - name: tenants
    prefixes: ["/t/{tenant}/"]
    mode: hard
    max_bytes: 100KiB
    overrides:
      - {match: initech, mode: warn}
      - {match: globex, max_bytes: 1MiB}
