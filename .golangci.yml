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
    - forbidigo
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
    forbidigo:
      analyze-types: true
      forbid:
        - {pattern: '^time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTimer|NewTicker)$', msg: the judge and the brake are told the time}
        - {pattern: '^(fmt\.(Print|Fprint|Scan|Fscan).*|print|println)$', msg: the judge and the brake do no I/O}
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
            - github.com/quotaproxy/quotaproxy/internal/etcderr
            - github.com/quotaproxy/quotaproxy/internal/nap
            - github.com/quotaproxy/quotaproxy/internal/protowalk
          deny:
            - {pkg: github.com/quotaproxy/quotaproxy, desc: "accounting imports only keyspace, etcderr, nap and protowalk"}
        judge:
          files: ["**/internal/enforce/judge/**", "!$test"]
          # No lock, context, log or I/O. forbidigo keeps out the clock and printing.
          list-mode: strict
          allow:
            - github.com/quotaproxy/quotaproxy/internal/enforce/brake$
            - github.com/quotaproxy/quotaproxy/internal/keyspace$
            - github.com/quotaproxy/quotaproxy/internal/accounting$
            - bytes$
            - cmp$
            - errors$
            - fmt$
            - maps$
            - math$
            - slices$
            - sort$
            - strings$
            - time$
        brake:
          files: ["**/internal/enforce/brake/**", "!$test"]
          # As pure as the judge, of which it knows nothing.
          list-mode: strict
          allow:
            - github.com/quotaproxy/quotaproxy/internal/keyspace$
            - github.com/quotaproxy/quotaproxy/internal/accounting$
            - cmp$
            - fmt$
            - maps$
            - math$
            - math/bits$
            - slices$
            - strings$
            - time$
        plan:
          files: ["**/internal/database/plan/**", "!$test"]
          # As pure as the judge.
          list-mode: strict
          allow: [github.com/quotaproxy/quotaproxy/internal/keyspace$, cmp$, fmt$, slices$, time$]
        activity:
          files: ["**/internal/activity/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/quotaproxy/quotaproxy/internal/keyspace
            - github.com/quotaproxy/quotaproxy/internal/accounting$
            - github.com/quotaproxy/quotaproxy/internal/nap
          deny:
            - {pkg: github.com/quotaproxy/quotaproxy, desc: "activity imports only accounting, keyspace and nap"}
        enforce:
          files: ["**/internal/enforce/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/quotaproxy/quotaproxy/internal/keyspace
            - github.com/quotaproxy/quotaproxy/internal/accounting$
            - github.com/quotaproxy/quotaproxy/internal/activity
            - github.com/quotaproxy/quotaproxy/internal/enforce/brake
            - github.com/quotaproxy/quotaproxy/internal/enforce/judge
            - github.com/quotaproxy/quotaproxy/internal/nap
          deny:
            - {pkg: github.com/quotaproxy/quotaproxy, desc: "enforce imports only its judge and brake, activity, accounting, keyspace and nap"}
            - {pkg: google.golang.org/grpc, desc: admission is free of the transport}
            - {pkg: go.etcd.io, desc: admission is free of the transport}
        proxy:
          files: ["**/internal/proxy/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/quotaproxy/quotaproxy/config
            - github.com/quotaproxy/quotaproxy/internal/keyspace
            - github.com/quotaproxy/quotaproxy/internal/enforce
            - github.com/quotaproxy/quotaproxy/internal/etcderr
            - github.com/quotaproxy/quotaproxy/internal/nap
            - github.com/quotaproxy/quotaproxy/internal/protowalk
            - github.com/quotaproxy/quotaproxy/internal/proxy
          deny:
            - {pkg: github.com/quotaproxy/quotaproxy, desc: the proxy reaches the ledger only through enforce}
        below-cli:
          files: ["**/internal/**", "**/config/**", "!**/internal/cli/**", "!$test"]
          deny:
            - {pkg: github.com/quotaproxy/quotaproxy/internal/cli, desc: only main imports cli}
  exclusions:
    presets: [std-error-handling]
    rules:
      - {linters: [forbidigo], path-except: "internal/(enforce/(judge|brake)|database/plan)/"}
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
