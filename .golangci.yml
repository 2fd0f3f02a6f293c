version: "2"
run:
  build-tags: [e2e]
  timeout: 10m
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    depguard:
      # Imports point one way: keyspace < accounting < enforce < proxy < the rest.
      rules:
        keyspace:
          files: ["**/internal/keyspace/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/quotaproxy/quotaproxy/internal/protowalk
          deny:
            - {pkg: github.com/quotaproxy/quotaproxy, desc: keyspace imports only protowalk}
        accounting:
          files: ["**/internal/accounting/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/quotaproxy/quotaproxy/internal/keyspace
            - github.com/quotaproxy/quotaproxy/internal/accounting
            - github.com/quotaproxy/quotaproxy/internal/pace
            - github.com/quotaproxy/quotaproxy/internal/protowalk
          deny:
            - {pkg: github.com/quotaproxy/quotaproxy, desc: "accounting imports only keyspace, pace and protowalk"}
        enforce:
          files: ["**/internal/enforce/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/quotaproxy/quotaproxy/internal/keyspace
            - github.com/quotaproxy/quotaproxy/internal/accounting$
            - github.com/quotaproxy/quotaproxy/internal/pace
          deny:
            - {pkg: github.com/quotaproxy/quotaproxy, desc: "enforce imports only accounting, keyspace and pace"}
            - {pkg: google.golang.org/grpc, desc: admission is free of the transport}
            - {pkg: go.etcd.io, desc: admission is free of the transport}
        proxy:
          files: ["**/internal/proxy/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/quotaproxy/quotaproxy/config
            - github.com/quotaproxy/quotaproxy/internal/keyspace
            - github.com/quotaproxy/quotaproxy/internal/enforce
            - github.com/quotaproxy/quotaproxy/internal/proxy
          deny:
            - {pkg: github.com/quotaproxy/quotaproxy, desc: the proxy reaches the ledger only through enforce}
        below-cli:
          files: ["**/internal/**", "**/config/**", "!**/internal/cli/**", "!$test"]
          deny:
            - {pkg: github.com/quotaproxy/quotaproxy/internal/cli, desc: only main imports cli}
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
