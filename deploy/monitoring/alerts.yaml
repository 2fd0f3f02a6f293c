# Prometheus alert rules. Replicas all report the same groups, so alerts about a
# group or about etcd drop "instance" and "pod". Other labels are kept.
groups:
  - name: quotaproxy-groups
    rules:
      - alert: QuotaproxyNearLimit
        expr: |
          max without (instance, pod) (
              quotaproxy_group_bytes / (quotaproxy_group_limit_bytes > 0) >= 0.9
            or
              quotaproxy_group_keys / (quotaproxy_group_limit_keys > 0) >= 0.9
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} is at {{ $value | humanizePercentage }} of a limit."
          runbook: docs/runbook.md#quotaproxynearlimit

      - alert: QuotaproxyFullSoon
        expr: |
          count without (instance, pod) (
                predict_linear(quotaproxy_group_bytes[1h], 4 * 3600) >= quotaproxy_group_limit_bytes
              and quotaproxy_group_bytes < quotaproxy_group_limit_bytes
            or
                predict_linear(quotaproxy_group_keys[1h], 4 * 3600) >= quotaproxy_group_limit_keys
              and quotaproxy_group_keys < quotaproxy_group_limit_keys
          )
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} will reach a limit within 4 hours at the last hour's pace."
          runbook: docs/runbook.md#quotaproxyfullsoon

      # The second half is for a group whose very first write is refused: its
      # series starts above zero, and increase() does not see that.
      - alert: QuotaproxyRefusing
        expr: |
          count without (instance, pod, action) (
              increase(quotaproxy_violations_total{action="rejected"}[10m]) > 0
            or
                quotaproxy_violations_total{action="rejected"} > 0
              unless last_over_time(quotaproxy_violations_total{action="rejected"}[1h] offset 10m)
          )
        labels: {severity: warning}
        annotations:
          summary: "Writes to {{ $labels.group }} were refused in the last 10 minutes."
          runbook: docs/runbook.md#quotaproxyrefusing

      - alert: QuotaproxyReserveLow
        expr: |
          max without (instance, pod) (
              quotaproxy_group_reserve_used_bytes / quotaproxy_group_reserve_bytes > 0.5
            and quotaproxy_group_hard == 1
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.group }} has used {{ $value | humanizePercentage }} of its reserve, without which it cannot replace pods or take locks."
          runbook: docs/runbook.md#quotaproxyreservelow

  # One loop can fill etcd in seconds, so the first three do not wait.
  - name: quotaproxy-etcd
    rules:
      - alert: QuotaproxyEtcdAlarm
        expr: max without (instance, pod) (quotaproxy_etcd_alarm) == 1
        labels: {severity: critical}
        annotations:
          summary: "etcd has raised its {{ $labels.alarm }} alarm, and refuses every put."
          runbook: docs/runbook.md#quotaproxyetcdalarm

      # Each compaction ends tightness for a while, and that is not the all-clear.
      - alert: QuotaproxyEtcdTight
        expr: max without (instance, pod) (max_over_time(quotaproxy_brake_tight[10m])) == 1
        labels: {severity: critical}
        annotations:
          summary: "etcd was tight in the last 10 minutes. In hard mode, the brake holds back whoever fills it."
          runbook: docs/runbook.md#quotaproxyetcdtight

      - alert: QuotaproxyEtcdNearQuota
        expr: max without (instance, pod) (quotaproxy_etcd_database_bytes / quotaproxy_etcd_database_quota_bytes) > 0.8
        labels: {severity: critical}
        annotations:
          summary: "etcd's database is at {{ $value | humanizePercentage }} of its quota, where all writes stop."
          runbook: docs/runbook.md#quotaproxyetcdnearquota

      # History from before the proxy's scan is among the unexplained bytes.
      - alert: QuotaproxyEtcdNotCompacted
        expr: |
          max without (instance, pod) (
                sum without (part) (quotaproxy_etcd_database_contents_bytes{part=~"history|unexplained"})
              / quotaproxy_etcd_database_quota_bytes > 0.05
            and changes(quotaproxy_etcd_compact_revision[15m]) == 0
          )
          unless on (job) quotaproxy_reclaim_auto == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "etcd has not been compacted for 2 hours, and history takes {{ $value | humanizePercentage }} of its quota."
          runbook: docs/runbook.md#quotaproxyetcdnotcompacted

      - alert: QuotaproxyEtcdNeedsDefrag
        expr: |
          max without (instance, pod) (
                quotaproxy_etcd_database_bytes / quotaproxy_etcd_database_quota_bytes > 0.5
            and quotaproxy_etcd_database_in_use_bytes / quotaproxy_etcd_database_bytes < 0.5
          )
          unless on (job) quotaproxy_reclaim_auto == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "etcd's file takes {{ $value | humanizePercentage }} of its quota, and is mostly free pages."
          runbook: docs/runbook.md#quotaproxyetcdneedsdefrag

      - alert: QuotaproxyReclaimBlocked
        expr: max without (instance, pod) (quotaproxy_reclaim_blocked) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Automatic reclaiming cannot give etcd room."
          runbook: docs/runbook.md#quotaproxyreclaimblocked

      - alert: QuotaproxyBrakeBlind
        expr: quotaproxy_brake_blind == 1 and quotaproxy_brake_hard == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot read etcd's size or quota, so its brake does not work."
          runbook: docs/runbook.md#quotaproxybrakeblind

      - alert: QuotaproxyHeldBack
        expr: max without (instance, pod) (quotaproxy_brake_holds{reason!="burst"} and on (instance) quotaproxy_brake_hard == 1) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The brake holds back writes of {{ $labels.who }} ({{ $labels.reason }}). The remedy is: {{ $labels.remedy }}."
          runbook: docs/runbook.md#quotaproxyheldback

      - alert: QuotaproxyPromiseNotKept
        expr: max without (instance, pod) (quotaproxy_unkept_promises) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The min_bytes of {{ $value }} groups is not kept."
          runbook: docs/runbook.md#quotaproxypromisenotkept

  - name: quotaproxy-rules
    rules:
      - alert: QuotaproxyBadReload
        expr: quotaproxy_config_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not reload its file, so its older rules are still in force."
          runbook: docs/runbook.md#quotaproxybadreload

      - alert: QuotaproxyStoredRuleInvalid
        expr: max without (instance, pod) (quotaproxy_stored_rules_invalid) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An entry under /quotaproxy/ is malformed and skipped."
          runbook: docs/runbook.md#quotaproxystoredruleinvalid

      - alert: QuotaproxyStoredRuleDeleted
        expr: max without (instance, pod) (increase(quotaproxy_stored_rules_deleted_total[30m])) > 0
        labels: {severity: info}
        annotations:
          summary: "A stored rule or override was deleted from etcd."
          runbook: docs/runbook.md#quotaproxystoredruledeleted

      - alert: QuotaproxyAllWarn
        expr: max without (instance, pod) (quotaproxy_all_warn) == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "No limit has been enforced for 2 hours: quota mode warn is in force."
          runbook: docs/runbook.md#quotaproxyallwarn

  - name: quotaproxy-replicas
    rules:
      # A pod that is gone has no "up" at all. The second part finds a job with
      # fewer targets than its replicas expect, the third one that has none left.
      - alert: QuotaproxyDown
        expr: |
          up{job=~".*quotaproxy.*"} == 0
          or count by (job) (up{job=~".*quotaproxy.*"}) < min by (job) (quotaproxy_replicas)
          or (count by (job) (last_over_time(up{job=~".*quotaproxy.*"}[1d])) unless count by (job) (up))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ if $labels.instance }}{{ $labels.instance }} cannot be scraped{{ else }}A replica of {{ $labels.job }} is gone{{ end }}."
          runbook: docs/runbook.md#quotaproxydown

      - alert: QuotaproxyNearConnectionLimit
        expr: quotaproxy_open_connections / quotaproxy_max_connections > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is at {{ $value | humanizePercentage }} of limits.max_connections."
          runbook: docs/runbook.md#quotaproxynearconnectionlimit

      - alert: QuotaproxyRefusingConnections
        expr: increase(quotaproxy_refused_connections_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} closed new connections at limits.max_connections in the last 10 minutes."
          runbook: docs/runbook.md#quotaproxyrefusingconnections

      - alert: QuotaproxyCuttingConnections
        expr: increase(quotaproxy_cut_connections_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} closed clients' connections for limits.{{ $labels.limit }} in the last 10 minutes."
          runbook: docs/runbook.md#quotaproxycuttingconnections

      - alert: QuotaproxyRepliesWaiting
        expr: quotaproxy_waiting_replies > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Replies on {{ $labels.instance }} have been waiting for room in limits.max_reply_memory for 5 minutes."
          runbook: docs/runbook.md#quotaproxyreplieswaiting

      - alert: QuotaproxyLedgerStale
        expr: quotaproxy_ledger_stale == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot catch up with etcd, so when_stale decides its writes."
          runbook: docs/runbook.md#quotaproxyledgerstale

      - alert: QuotaproxyLimitsUnchecked
        expr: quotaproxy_ledger_unchecked == 1 unless quotaproxy_watch_only == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is stale and has no estimate, so it lets all growth through."
          runbook: docs/runbook.md#quotaproxylimitsunchecked

      - alert: QuotaproxyLedgerDrift
        expr: increase(quotaproxy_ledger_audits_total{result="repaired"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "An audit on {{ $labels.instance }} found that the ledger differed from etcd."
          runbook: docs/runbook.md#quotaproxyledgerdrift

      - alert: QuotaproxyCheckpointFailing
        expr: increase(quotaproxy_checkpoint_failures_total[15m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot keep its checkpoint."
          runbook: docs/runbook.md#quotaproxycheckpointfailing

      - alert: QuotaproxyAPIServerDisconnected
        expr: quotaproxy_apiserver_connected == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot watch ResourceQuotas or Namespaces."
          runbook: docs/runbook.md#quotaproxyapiserverdisconnected
