# promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: two replicas give one alert; a limit of zero and no limit give none
    interval: 1m
    input_series:
      - {series: 'quotaproxy_group_bytes{instance="a", group="bytes"}', values: 95x20}
      - {series: 'quotaproxy_group_limit_bytes{instance="a", group="bytes"}', values: 100x20}
      - {series: 'quotaproxy_group_bytes{instance="b", group="bytes"}', values: 95x20}
      - {series: 'quotaproxy_group_limit_bytes{instance="b", group="bytes"}', values: 100x20}
      - {series: 'quotaproxy_group_keys{instance="a", group="keys"}', values: 9x20}
      - {series: 'quotaproxy_group_limit_keys{instance="a", group="keys"}', values: 10x20}
      - {series: 'quotaproxy_group_bytes{instance="a", group="roomy"}', values: 89x20}
      - {series: 'quotaproxy_group_limit_bytes{instance="a", group="roomy"}', values: 100x20}
      - {series: 'quotaproxy_group_bytes{instance="a", group="frozen"}', values: 5x20}
      - {series: 'quotaproxy_group_limit_bytes{instance="a", group="frozen"}', values: 0x20}
      - {series: 'quotaproxy_group_bytes{instance="a", group="unlimited"}', values: 500x20}
    alert_rule_test:
      - {eval_time: 14m, alertname: QuotaproxyNearLimit, exp_alerts: []}
      - eval_time: 16m
        alertname: QuotaproxyNearLimit
        exp_alerts:
          - exp_labels: {severity: warning, group: bytes}
            exp_annotations:
              summary: "bytes is at 95% of a limit."
              runbook: docs/runbook.md#quotaproxynearlimit
          - exp_labels: {severity: warning, group: keys}
            exp_annotations:
              summary: "keys is at 90% of a limit."
              runbook: docs/runbook.md#quotaproxynearlimit

  - name: steady growth fires; slow growth and a group already full do not
    interval: 1m
    input_series:
      - {series: 'quotaproxy_group_bytes{instance="a", group="bytes"}', values: 0+5x60}
      - {series: 'quotaproxy_group_limit_bytes{instance="a", group="bytes"}', values: 1000x60}
      - {series: 'quotaproxy_group_keys{instance="a", group="keys"}', values: 0+5x60}
      - {series: 'quotaproxy_group_limit_keys{instance="a", group="keys"}', values: 1000x60}
      - {series: 'quotaproxy_group_bytes{instance="a", group="slow"}', values: 0+1x60}
      - {series: 'quotaproxy_group_limit_bytes{instance="a", group="slow"}', values: 1000x60}
      - {series: 'quotaproxy_group_bytes{instance="a", group="full"}', values: 1000x60}
      - {series: 'quotaproxy_group_limit_bytes{instance="a", group="full"}', values: 1000x60}
    alert_rule_test:
      - {eval_time: 20m, alertname: QuotaproxyFullSoon, exp_alerts: []}
      - eval_time: 60m
        alertname: QuotaproxyFullSoon
        exp_alerts:
          - exp_labels: {severity: warning, group: bytes}
            exp_annotations:
              summary: "bytes will reach a limit within 4 hours at the last hour's pace."
              runbook: docs/runbook.md#quotaproxyfullsoon
          - exp_labels: {severity: warning, group: keys}
            exp_annotations:
              summary: "keys will reach a limit within 4 hours at the last hour's pace."
              runbook: docs/runbook.md#quotaproxyfullsoon

  - name: a refusal fires, also in a new series; warnings, a restart and a gap in scrapes do not
    interval: 1m
    input_series:
      - {series: 'quotaproxy_violations_total{instance="a", group="old", action="rejected"}', values: 0x30 1x30}
      - {series: 'quotaproxy_violations_total{instance="b", group="old", action="rejected"}', values: 0x30 4x30}
      - {series: 'quotaproxy_violations_total{instance="a", group="new", action="rejected"}', values: _x31 1x30}
      - {series: 'quotaproxy_violations_total{instance="a", group="warned", action="warned"}', values: 0+1x60}
      - {series: 'quotaproxy_violations_total{instance="a", group="restarted", action="rejected"}', values: 7x30 0x30}
      - {series: 'quotaproxy_violations_total{instance="a", group="gap", action="rejected"}', values: 7x10 _x20 7x30}
    alert_rule_test:
      - {eval_time: 30m, alertname: QuotaproxyRefusing, exp_alerts: []}
      - eval_time: 35m
        alertname: QuotaproxyRefusing
        exp_alerts:
          - exp_labels: {severity: warning, group: old}
            exp_annotations:
              summary: "Writes to old were refused in the last 10 minutes."
              runbook: docs/runbook.md#quotaproxyrefusing
          - exp_labels: {severity: warning, group: new}
            exp_annotations:
              summary: "Writes to new were refused in the last 10 minutes."
              runbook: docs/runbook.md#quotaproxyrefusing
      - {eval_time: 45m, alertname: QuotaproxyRefusing, exp_alerts: []}

  - name: only a hard group's reserve matters
    interval: 1m
    input_series:
      - {series: 'quotaproxy_group_reserve_used_bytes{instance="a", group="hard"}', values: 60x10}
      - {series: 'quotaproxy_group_reserve_bytes{instance="a", group="hard"}', values: 100x10}
      - {series: 'quotaproxy_group_hard{instance="a", group="hard"}', values: 1x10}
      - {series: 'quotaproxy_group_reserve_used_bytes{instance="a", group="warn"}', values: 90x10}
      - {series: 'quotaproxy_group_reserve_bytes{instance="a", group="warn"}', values: 100x10}
      - {series: 'quotaproxy_group_hard{instance="a", group="warn"}', values: 0x10}
      - {series: 'quotaproxy_group_reserve_used_bytes{instance="a", group="early"}', values: 30x10}
      - {series: 'quotaproxy_group_reserve_bytes{instance="a", group="early"}', values: 100x10}
      - {series: 'quotaproxy_group_hard{instance="a", group="early"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: QuotaproxyReserveLow, exp_alerts: []}
      - eval_time: 6m
        alertname: QuotaproxyReserveLow
        exp_alerts:
          - exp_labels: {severity: critical, group: hard}
            exp_annotations:
              summary: "hard has used 60% of its reserve, without which it cannot replace pods or take locks."
              runbook: docs/runbook.md#quotaproxyreservelow

  - name: the fullest member counts
    interval: 1m
    input_series:
      - {series: 'quotaproxy_etcd_database_bytes{instance="a"}', values: 70x10 85x10}
      - {series: 'quotaproxy_etcd_database_quota_bytes{instance="a"}', values: 100x20}
      - {series: 'quotaproxy_etcd_database_bytes{instance="b"}', values: 70x20}
      - {series: 'quotaproxy_etcd_database_quota_bytes{instance="b"}', values: 100x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: QuotaproxyEtcdNearQuota, exp_alerts: []}
      - eval_time: 11m
        alertname: QuotaproxyEtcdNearQuota
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "etcd's database is at 85% of its quota, where all writes stop."
              runbook: docs/runbook.md#quotaproxyetcdnearquota

  - name: an alarm fires at once, once for all replicas
    interval: 1m
    input_series:
      - {series: 'quotaproxy_etcd_alarm{instance="a", alarm="NOSPACE"}', values: 0x4 1x5}
      - {series: 'quotaproxy_etcd_alarm{instance="b", alarm="NOSPACE"}', values: 0x4 1x5}
      - {series: 'quotaproxy_etcd_alarm{instance="a", alarm="CORRUPT"}', values: 0x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: QuotaproxyEtcdAlarm, exp_alerts: []}
      - eval_time: 5m
        alertname: QuotaproxyEtcdAlarm
        exp_alerts:
          - exp_labels: {severity: critical, alarm: NOSPACE}
            exp_annotations:
              summary: "etcd has raised its NOSPACE alarm, and refuses every put."
              runbook: docs/runbook.md#quotaproxyetcdalarm

  - name: one tight sample fires at once, and outlasts a compaction
    interval: 1m
    input_series:
      - {series: 'quotaproxy_brake_tight{instance="a"}', values: 0x4 1 0x15}
    alert_rule_test:
      - {eval_time: 4m, alertname: QuotaproxyEtcdTight, exp_alerts: []}
      - eval_time: 5m
        alertname: QuotaproxyEtcdTight
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "etcd was tight in the last 10 minutes. In hard mode, the brake holds back whoever fills it."
              runbook: docs/runbook.md#quotaproxyetcdtight
      - eval_time: 12m
        alertname: QuotaproxyEtcdTight
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "etcd was tight in the last 10 minutes. In hard mode, the brake holds back whoever fills it."
              runbook: docs/runbook.md#quotaproxyetcdtight
      - {eval_time: 17m, alertname: QuotaproxyEtcdTight, exp_alerts: []}

  - name: neither an hourly compaction nor a small history fires
    interval: 1m
    input_series:
      - {series: 'quotaproxy_etcd_compact_revision{job="never"}', values: 0x130}
      - {series: 'quotaproxy_etcd_database_contents_bytes{job="never", part="history"}', values: 8x130}
      - {series: 'quotaproxy_etcd_database_contents_bytes{job="never", part="unexplained"}', values: 2x130}
      - {series: 'quotaproxy_etcd_database_contents_bytes{job="never", part="live"}', values: 40x130}
      - {series: 'quotaproxy_etcd_database_quota_bytes{job="never"}', values: 100x130}
      - {series: 'quotaproxy_etcd_compact_revision{job="hourly"}', values: 1x59 2x59 3x10}
      - {series: 'quotaproxy_etcd_database_contents_bytes{job="hourly", part="history"}', values: 8x130}
      - {series: 'quotaproxy_etcd_database_contents_bytes{job="hourly", part="unexplained"}', values: 2x130}
      - {series: 'quotaproxy_etcd_database_contents_bytes{job="hourly", part="live"}', values: 40x130}
      - {series: 'quotaproxy_etcd_database_quota_bytes{job="hourly"}', values: 100x130}
      - {series: 'quotaproxy_etcd_compact_revision{job="small"}', values: 0x130}
      - {series: 'quotaproxy_etcd_database_contents_bytes{job="small", part="history"}', values: 1x130}
      - {series: 'quotaproxy_etcd_database_contents_bytes{job="small", part="unexplained"}', values: 2x130}
      - {series: 'quotaproxy_etcd_database_contents_bytes{job="small", part="live"}', values: 40x130}
      - {series: 'quotaproxy_etcd_database_quota_bytes{job="small"}', values: 100x130}
    alert_rule_test:
      - {eval_time: 119m, alertname: QuotaproxyEtcdNotCompacted, exp_alerts: []}
      - eval_time: 125m
        alertname: QuotaproxyEtcdNotCompacted
        exp_alerts:
          - exp_labels: {severity: warning, job: never}
            exp_annotations:
              summary: "etcd has not been compacted for 2 hours, and history takes 10% of its quota."
              runbook: docs/runbook.md#quotaproxyetcdnotcompacted

  - name: a file that is small, or fills between compactions, needs no defragmenting
    interval: 1m
    input_series:
      - {series: 'quotaproxy_etcd_database_bytes{job="free"}', values: 60x70}
      - {series: 'quotaproxy_etcd_database_in_use_bytes{job="free"}', values: 20x70}
      - {series: 'quotaproxy_etcd_database_quota_bytes{job="free"}', values: 100x70}
      - {series: 'quotaproxy_etcd_database_bytes{job="small"}', values: 40x70}
      - {series: 'quotaproxy_etcd_database_in_use_bytes{job="small"}', values: 5x70}
      - {series: 'quotaproxy_etcd_database_quota_bytes{job="small"}', values: 100x70}
      - {series: 'quotaproxy_etcd_database_bytes{job="busy"}', values: 60x70}
      - {series: 'quotaproxy_etcd_database_in_use_bytes{job="busy"}', values: 20x30 55 20x38}
      - {series: 'quotaproxy_etcd_database_quota_bytes{job="busy"}', values: 100x70}
    alert_rule_test:
      - {eval_time: 59m, alertname: QuotaproxyEtcdNeedsDefrag, exp_alerts: []}
      - eval_time: 65m
        alertname: QuotaproxyEtcdNeedsDefrag
        exp_alerts:
          - exp_labels: {severity: warning, job: free}
            exp_annotations:
              summary: "etcd's file takes 60% of its quota, and is mostly free pages."
              runbook: docs/runbook.md#quotaproxyetcdneedsdefrag

  - name: automatic reclaiming keeps history and free pages on purpose, and says when it is blocked
    interval: 1m
    input_series:
      - {series: 'quotaproxy_etcd_database_bytes{job="auto",instance="a"}', values: 60x130}
      - {series: 'quotaproxy_etcd_database_in_use_bytes{job="auto",instance="a"}', values: 20x130}
      - {series: 'quotaproxy_etcd_database_quota_bytes{job="auto",instance="a"}', values: 100x130}
      - {series: 'quotaproxy_etcd_database_contents_bytes{job="auto",instance="a",part="history"}', values: 15x130}
      - {series: 'quotaproxy_etcd_compact_revision{job="auto",instance="a"}', values: 0x130}
      - {series: 'quotaproxy_reclaim_auto{job="auto",instance="a"}', values: 1x130}
      - {series: 'quotaproxy_reclaim_blocked{job="auto",instance="a"}', values: 1x130}
    alert_rule_test:
      - {eval_time: 130m, alertname: QuotaproxyEtcdNotCompacted, exp_alerts: []}
      - {eval_time: 130m, alertname: QuotaproxyEtcdNeedsDefrag, exp_alerts: []}
      - {eval_time: 14m, alertname: QuotaproxyReclaimBlocked, exp_alerts: []}
      - eval_time: 16m
        alertname: QuotaproxyReclaimBlocked
        exp_alerts:
          - exp_labels: {severity: warning, job: auto}
            exp_annotations:
              summary: "Automatic reclaiming cannot give etcd room."
              runbook: docs/runbook.md#quotaproxyreclaimblocked

  - name: a blind brake matters only in hard mode
    interval: 1m
    input_series:
      - {series: 'quotaproxy_brake_blind{instance="a"}', values: 1x10}
      - {series: 'quotaproxy_brake_hard{instance="a"}', values: 1x10}
      - {series: 'quotaproxy_brake_blind{instance="b"}', values: 1x10}
      - {series: 'quotaproxy_brake_hard{instance="b"}', values: 0x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: QuotaproxyBrakeBlind, exp_alerts: []}
      - eval_time: 6m
        alertname: QuotaproxyBrakeBlind
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: "a cannot read etcd's size or quota, so its brake does not work."
              runbook: docs/runbook.md#quotaproxybrakeblind

  - name: only a hard brake holds back, and a burst is no trouble
    interval: 1m
    input_series:
      - {series: 'quotaproxy_brake_holds{instance="a", who="t/a", reason="heavy", remedy="compact"}', values: 1x10}
      - {series: 'quotaproxy_brake_holds{instance="a", who="t/c", reason="burst", remedy="wait"}', values: 1x10}
      - {series: 'quotaproxy_brake_hard{instance="a"}', values: 1x10}
      - {series: 'quotaproxy_brake_holds{instance="b", who="t/b", reason="heavy", remedy="compact"}', values: 1x10}
      - {series: 'quotaproxy_brake_hard{instance="b"}', values: 0x10}
      - {series: 'quotaproxy_unkept_promises{instance="a"}', values: 2x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: QuotaproxyPromiseNotKept, exp_alerts: []}
      - eval_time: 6m
        alertname: QuotaproxyHeldBack
        exp_alerts:
          - exp_labels: {severity: warning, who: t/a, reason: heavy, remedy: compact}
            exp_annotations:
              summary: "The brake holds back writes of t/a (heavy). The remedy is: compact."
              runbook: docs/runbook.md#quotaproxyheldback
      - eval_time: 6m
        alertname: QuotaproxyPromiseNotKept
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The min_bytes of 2 groups is not kept."
              runbook: docs/runbook.md#quotaproxypromisenotkept

  - name: a file that is soon mended does not fire
    interval: 1m
    input_series:
      - {series: 'quotaproxy_config_reload_successful{instance="a"}', values: 1 0x10}
      - {series: 'quotaproxy_config_reload_successful{instance="b"}', values: 1x4 0 0 1x5}
    alert_rule_test:
      - {eval_time: 4m, alertname: QuotaproxyBadReload, exp_alerts: []}
      - eval_time: 6m
        alertname: QuotaproxyBadReload
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "a could not reload its file, so its older rules are still in force."
              runbook: docs/runbook.md#quotaproxybadreload

  - name: a malformed entry fires once for all replicas
    interval: 1m
    input_series:
      - {series: 'quotaproxy_stored_rules_invalid{instance="a"}', values: 0x9 1x10}
      - {series: 'quotaproxy_stored_rules_invalid{instance="b"}', values: 0x9 1x10}
    alert_rule_test:
      - {eval_time: 9m, alertname: QuotaproxyStoredRuleInvalid, exp_alerts: []}
      - eval_time: 16m
        alertname: QuotaproxyStoredRuleInvalid
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "An entry under /quotaproxy/ is malformed and skipped."
              runbook: docs/runbook.md#quotaproxystoredruleinvalid

  - name: a deletion fires for half an hour
    interval: 1m
    input_series:
      - {series: 'quotaproxy_stored_rules_deleted_total{instance="a"}', values: 0x9 1x40}
    alert_rule_test:
      - {eval_time: 9m, alertname: QuotaproxyStoredRuleDeleted, exp_alerts: []}
      - eval_time: 11m
        alertname: QuotaproxyStoredRuleDeleted
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: "A stored rule or override was deleted from etcd."
              runbook: docs/runbook.md#quotaproxystoredruledeleted
      - {eval_time: 45m, alertname: QuotaproxyStoredRuleDeleted, exp_alerts: []}

  - name: warn mode that is left on fires
    interval: 1m
    input_series:
      - {series: 'quotaproxy_all_warn{instance="a"}', values: 0x9 1x130}
    alert_rule_test:
      - {eval_time: 125m, alertname: QuotaproxyAllWarn, exp_alerts: []}
      - eval_time: 135m
        alertname: QuotaproxyAllWarn
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "No limit has been enforced for 2 hours: quota mode warn is in force."
              runbook: docs/runbook.md#quotaproxyallwarn

  - name: only the proxy's targets count
    interval: 1m
    input_series:
      - {series: 'up{instance="a", job="quotaproxy-admin"}', values: 1 0x5}
      - {series: 'up{instance="b", job="etcd"}', values: 0x6}
    alert_rule_test:
      - {eval_time: 2m, alertname: QuotaproxyDown, exp_alerts: []}
      - eval_time: 4m
        alertname: QuotaproxyDown
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, job: quotaproxy-admin}
            exp_annotations:
              summary: "a cannot be scraped."
              runbook: docs/runbook.md#quotaproxydown

  - name: a pod that is gone fires, the last one too; one that is replaced or scaled away does not
    interval: 1m
    input_series:
      - {series: 'up{instance="a", job="quotaproxy-short"}', values: 1x120}
      - {series: 'quotaproxy_replicas{instance="a", job="quotaproxy-short"}', values: 2x120}
      - {series: 'up{instance="b", job="quotaproxy-short"}', values: 1x4 stale}
      - {series: 'quotaproxy_replicas{instance="b", job="quotaproxy-short"}', values: 2x4 stale}
      - {series: 'up{instance="a", job="quotaproxy-empty"}', values: 1x4 stale}
      - {series: 'quotaproxy_replicas{instance="a", job="quotaproxy-empty"}', values: 1x4 stale}
      - {series: 'up{instance="a", job="quotaproxy-rolled"}', values: 1x4 stale}
      - {series: 'quotaproxy_replicas{instance="a", job="quotaproxy-rolled"}', values: 1x4 stale}
      - {series: 'up{instance="b", job="quotaproxy-rolled"}', values: _x6 1x114}
      - {series: 'quotaproxy_replicas{instance="b", job="quotaproxy-rolled"}', values: _x6 1x114}
      - {series: 'up{instance="a", job="quotaproxy-scaled"}', values: 1x120}
      - {series: 'quotaproxy_replicas{instance="a", job="quotaproxy-scaled"}', values: 2x5 1x114}
      - {series: 'up{instance="b", job="quotaproxy-scaled"}', values: 1x4 stale}
      - {series: 'quotaproxy_replicas{instance="b", job="quotaproxy-scaled"}', values: 2x4 stale}
    alert_rule_test:
      - {eval_time: 6m, alertname: QuotaproxyDown, exp_alerts: []}
      - eval_time: 7m
        alertname: QuotaproxyDown
        exp_alerts: &gone
          - exp_labels: {severity: critical, job: quotaproxy-short}
            exp_annotations:
              summary: "A replica of quotaproxy-short is gone."
              runbook: docs/runbook.md#quotaproxydown
          - exp_labels: {severity: critical, job: quotaproxy-empty}
            exp_annotations:
              summary: "A replica of quotaproxy-empty is gone."
              runbook: docs/runbook.md#quotaproxydown
      - {eval_time: 2h, alertname: QuotaproxyDown, exp_alerts: *gone}

  - name: connections near the limit fire, and so do refused ones
    interval: 1m
    input_series:
      - {series: 'quotaproxy_open_connections{instance="a"}', values: 90x30}
      - {series: 'quotaproxy_max_connections{instance="a"}', values: 100x30}
      - {series: 'quotaproxy_open_connections{instance="b"}', values: 80x30}
      - {series: 'quotaproxy_max_connections{instance="b"}', values: 100x30}
      - {series: 'quotaproxy_refused_connections_total{instance="a"}', values: 0x9 3x20}
      - {series: 'quotaproxy_refused_connections_total{instance="b"}', values: 0x30}
    alert_rule_test:
      - eval_time: 6m
        alertname: QuotaproxyNearConnectionLimit
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "a is at 90% of limits.max_connections."
              runbook: docs/runbook.md#quotaproxynearconnectionlimit
      - eval_time: 11m
        alertname: QuotaproxyRefusingConnections
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: "a closed new connections at limits.max_connections in the last 10 minutes."
              runbook: docs/runbook.md#quotaproxyrefusingconnections
      - {eval_time: 25m, alertname: QuotaproxyRefusingConnections, exp_alerts: []}

  - name: a cut connection fires, and so do replies that go on waiting
    interval: 1m
    input_series:
      - {series: 'quotaproxy_cut_connections_total{instance="a",limit="max_reply_memory"}', values: 0x9 1x20}
      - {series: 'quotaproxy_cut_connections_total{instance="a",limit="max_calls"}', values: 0x30}
      - {series: 'quotaproxy_waiting_replies{instance="a"}', values: 4x30}
      - {series: 'quotaproxy_waiting_replies{instance="b"}', values: 0x8 40x2 0x18}
    alert_rule_test:
      - eval_time: 11m
        alertname: QuotaproxyCuttingConnections
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, limit: max_reply_memory}
            exp_annotations:
              summary: "a closed clients' connections for limits.max_reply_memory in the last 10 minutes."
              runbook: docs/runbook.md#quotaproxycuttingconnections
      - {eval_time: 25m, alertname: QuotaproxyCuttingConnections, exp_alerts: []}
      - eval_time: 11m
        alertname: QuotaproxyRepliesWaiting
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "Replies on a have been waiting for room in limits.max_reply_memory for 5 minutes."
              runbook: docs/runbook.md#quotaproxyreplieswaiting

  - name: the scan at a start does not fire
    interval: 1m
    input_series:
      - {series: 'quotaproxy_ledger_stale{instance="a"}', values: 0x9 1x10}
      - {series: 'quotaproxy_ledger_stale{instance="b"}', values: 1x3 0x17}
    alert_rule_test:
      - {eval_time: 3m, alertname: QuotaproxyLedgerStale, exp_alerts: []}
      - eval_time: 16m
        alertname: QuotaproxyLedgerStale
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: "a cannot catch up with etcd, so when_stale decides its writes."
              runbook: docs/runbook.md#quotaproxyledgerstale

  - name: a minute with no estimate fires, unless the proxy only watches
    interval: 30s
    input_series:
      - {series: 'quotaproxy_ledger_unchecked{instance="a"}', values: 1x10}
      - {series: 'quotaproxy_ledger_unchecked{instance="b"}', values: 1 0x10}
      - {series: 'quotaproxy_ledger_unchecked{instance="c"}', values: 1x10}
      - {series: 'quotaproxy_watch_only{instance="c"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 30s, alertname: QuotaproxyLimitsUnchecked, exp_alerts: []}
      - eval_time: 2m
        alertname: QuotaproxyLimitsUnchecked
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: "a is stale and has no estimate, so it lets all growth through."
              runbook: docs/runbook.md#quotaproxylimitsunchecked

  - name: a repair fires; clean audits do not
    interval: 1m
    input_series:
      - {series: 'quotaproxy_ledger_audits_total{instance="a", result="repaired"}', values: 0x9 1x70}
      - {series: 'quotaproxy_ledger_audits_total{instance="a", result="clean"}', values: 0+1x80}
    alert_rule_test:
      - {eval_time: 9m, alertname: QuotaproxyLedgerDrift, exp_alerts: []}
      - eval_time: 11m
        alertname: QuotaproxyLedgerDrift
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, result: repaired}
            exp_annotations:
              summary: "An audit on a found that the ledger differed from etcd."
              runbook: docs/runbook.md#quotaproxyledgerdrift
      - {eval_time: 75m, alertname: QuotaproxyLedgerDrift, exp_alerts: []}

  - name: one failure does not fire
    interval: 1m
    input_series:
      - {series: 'quotaproxy_checkpoint_failures_total{instance="a"}', values: 0+1x40}
      - {series: 'quotaproxy_checkpoint_failures_total{instance="b"}', values: 0x4 1x35}
    alert_rule_test:
      - {eval_time: 20m, alertname: QuotaproxyCheckpointFailing, exp_alerts: []}
      - eval_time: 35m
        alertname: QuotaproxyCheckpointFailing
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "a cannot keep its checkpoint."
              runbook: docs/runbook.md#quotaproxycheckpointfailing

  - name: a restart of the API server does not fire
    interval: 1m
    input_series:
      - {series: 'quotaproxy_apiserver_connected{instance="a"}', values: 1 0x20}
      - {series: 'quotaproxy_apiserver_connected{instance="b"}', values: 1x12 0x5 1x3}
    alert_rule_test:
      - {eval_time: 10m, alertname: QuotaproxyAPIServerDisconnected, exp_alerts: []}
      - eval_time: 17m
        alertname: QuotaproxyAPIServerDisconnected
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "a cannot watch ResourceQuotas or Namespaces."
              runbook: docs/runbook.md#quotaproxyapiserverdisconnected
