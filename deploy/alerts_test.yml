# promtool test rules alerts_test.yml
# Series other than the expected one are near misses, which must not fire.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{instance="p", job="shardgate"}', values: 1 1 0x10}
      - {series: 'up{instance="q", job="shardgate"}', values: 1 1 1 0 1x10}
      - {series: 'up{instance="r", job="other"}', values: 0x10}
    alert_rule_test:
      - {alertname: ShardgateDown, eval_time: 2m}
      - alertname: ShardgateDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: p, job: shardgate}
            exp_annotations: {summary: "p does not answer Prometheus"}

  - interval: 1m
    input_series:
      - {series: 'up{instance="p", job="shardgate"}', values: 1x9 stale}
    alert_rule_test:
      - {alertname: ShardgateNotScraped, eval_time: 9m}
      - {alertname: ShardgateNotScraped, eval_time: 14m}
      - alertname: ShardgateNotScraped
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: shardgate}
            exp_annotations: {summary: "Prometheus knows of no proxy"}

  - interval: 1m
    input_series:
      - {series: 'shardgate_backend_primary{instance="p", database="shop", shard="s0", backend="a"}', values: 1x10}
      - {series: 'shardgate_backend_up{instance="p", database="shop", shard="s0", backend="a"}', values: 1 1 0x10}
      - {series: 'shardgate_backend_primary{instance="p", database="shop", shard="s0", backend="b"}', values: 0x10}
      - {series: 'shardgate_backend_up{instance="p", database="shop", shard="s0", backend="b"}', values: 1x10}
      - {series: 'shardgate_backend_primary{instance="p", database="shop", shard="s1", backend="c"}', values: 1 1 0x10}
      - {series: 'shardgate_backend_up{instance="p", database="shop", shard="s1", backend="c"}', values: 1 1 0x10}
      - {series: 'shardgate_backend_primary{instance="p", database="shop", shard="s1", backend="d"}', values: 0 0 1x10}
      - {series: 'shardgate_backend_up{instance="p", database="shop", shard="s1", backend="d"}', values: 1x10}
    alert_rule_test:
      - {alertname: ShardgateNoPrimary, eval_time: 2m}
      - alertname: ShardgateNoPrimary
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: p, database: shop, shard: s0}
            exp_annotations: {summary: "p reaches no primary of shop.s0"}

  - interval: 1m
    input_series:
      - {series: 'shardgate_statement_duration_seconds_count{instance="p", plan="direct"}', values: 0+600x30}
      - {series: 'shardgate_statement_duration_seconds_count{instance="p", plan="merge"}', values: 0+400x30}
      - {series: 'shardgate_statement_errors_total{instance="p", cause="unavailable"}', values: 0+20x30}
      - {series: 'shardgate_statement_duration_seconds_count{instance="q", plan="direct"}', values: 0+1000x30}
      - {series: 'shardgate_statement_errors_total{instance="q", cause="unavailable"}', values: 0+5x30}
      - {series: 'shardgate_statement_errors_total{instance="q", cause="sql"}', values: 0+500x30}
    alert_rule_test:
      - {alertname: ShardgateStatementsFailing, eval_time: 2m}
      - alertname: ShardgateStatementsFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: p}
            exp_annotations: {summary: "Over 1% of the statements on p fail for want of a shard"}

  - interval: 1m
    input_series:
      - {series: 'shardgate_xa_oldest_unresolved_seconds{instance="p"}', values: 0+60x5 0x5}
      - {series: 'shardgate_xa_oldest_unresolved_seconds{instance="q"}', values: 2x10}
    alert_rule_test:
      - {alertname: ShardgateTransactionUnresolved, eval_time: 1m}
      - {alertname: ShardgateTransactionUnresolved, eval_time: 6m}
      - alertname: ShardgateTransactionUnresolved
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: p}
            exp_annotations: {summary: "p finds a prepared transaction that recovery cannot finish"}

  - interval: 1m
    input_series:
      - {series: 'shardgate_xa_torn_transactions{instance="p"}', values: 0 0 3 1 0}
    alert_rule_test:
      - {alertname: ShardgateTransactionTorn, eval_time: 1m}
      - {alertname: ShardgateTransactionTorn, eval_time: 4m}
      - alertname: ShardgateTransactionTorn
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: p}
            exp_annotations: {summary: "p finds that a shard has lost its part of a transaction, and refuses those rows"}

  - interval: 1m
    input_series:
      - {series: 'shardgate_commits_total{instance="p", kind="unknown"}', values: 0x4 1x30}
      - {series: 'shardgate_commits_total{instance="p", kind="two_phase"}', values: 0+9x35}
    alert_rule_test:
      - {alertname: ShardgateCommitOutcomeUnknown, eval_time: 4m}
      - {alertname: ShardgateCommitOutcomeUnknown, eval_time: 25m}
      - alertname: ShardgateCommitOutcomeUnknown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: p, kind: unknown}
            exp_annotations: {summary: "p could not tell a client whether it had committed"}

  - interval: 1m
    input_series:
      - {series: 'shardgate_backend_up{instance="p", database="shop", shard="s0", backend="a"}', values: 1 0x10}
      - {series: 'shardgate_backend_up{instance="p", database="shop", shard="s0", backend="b"}', values: 1 1 0 0 1x10}
    alert_rule_test:
      - {alertname: ShardgateBackendDown, eval_time: 2m}
      - alertname: ShardgateBackendDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: p, database: shop, shard: s0, backend: a}
            exp_annotations: {summary: "p cannot use a"}

  - interval: 1m
    input_series:
      - {series: 'shardgate_backend_lag_seconds{instance="p", database="shop", shard="s0", backend="a"}', values: Inf Inf Inf Inf Inf Inf Inf Inf}
      - {series: 'shardgate_backend_up{instance="p", database="shop", shard="s0", backend="a"}', values: 1x7}
      - {series: 'shardgate_backend_primary{instance="p", database="shop", shard="s0", backend="a"}', values: 0x7}
      - {series: 'shardgate_backend_lag_seconds{instance="p", database="shop", shard="s0", backend="b"}', values: Inf Inf Inf Inf Inf Inf Inf Inf}
      - {series: 'shardgate_backend_up{instance="p", database="shop", shard="s0", backend="b"}', values: 0x7}
      - {series: 'shardgate_backend_primary{instance="p", database="shop", shard="s0", backend="b"}', values: 0x7}
      - {series: 'shardgate_backend_lag_seconds{instance="p", database="shop", shard="s0", backend="c"}', values: Inf Inf Inf Inf Inf Inf Inf Inf}
      - {series: 'shardgate_backend_up{instance="p", database="shop", shard="s0", backend="c"}', values: 1x7}
      - {series: 'shardgate_backend_primary{instance="p", database="shop", shard="s0", backend="c"}', values: 1x7}
      - {series: 'shardgate_backend_lag_seconds{instance="p", database="shop", shard="s0", backend="d"}', values: 0.3x7}
      - {series: 'shardgate_backend_up{instance="p", database="shop", shard="s0", backend="d"}', values: 1x7}
      - {series: 'shardgate_backend_primary{instance="p", database="shop", shard="s0", backend="d"}', values: 0x7}
    alert_rule_test:
      - {alertname: ShardgateReplicaLagging, eval_time: 4m}
      - alertname: ShardgateReplicaLagging
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: p, database: shop, shard: s0, backend: a}
            exp_annotations: {summary: "a is over 10 s behind, or its lag is unknown"}

  - interval: 1m
    input_series:
      - {series: 'shardgate_primary_changes_total{instance="p"}', values: 0x4 1x30}
    alert_rule_test:
      - {alertname: ShardgatePrimaryChanged, eval_time: 4m}
      - {alertname: ShardgatePrimaryChanged, eval_time: 25m}
      - alertname: ShardgatePrimaryChanged
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: p}
            exp_annotations: {summary: "p has followed a promotion"}

  - interval: 1m
    input_series:
      - {series: 'shardgate_pool_wait_seconds_total{instance="p", server="a"}', values: 0+300x20}
      - {series: 'shardgate_pool_wait_seconds_total{instance="p", server="b"}', values: 0+30x20}
    alert_rule_test:
      - {alertname: ShardgatePoolSaturated, eval_time: 4m}
      - alertname: ShardgatePoolSaturated
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: p, server: a}
            exp_annotations: {summary: "Statements on p queue for connections to a"}

  - interval: 1m
    input_series:
      - {series: 'shardgate_limit_hits_total{instance="p", limit="a"}', values: 0+1x20}
      - {series: 'shardgate_limit_hits_total{instance="p", limit="b"}', values: 0 0 500x20}
    alert_rule_test:
      - {alertname: ShardgateLimitHit, eval_time: 9m}
      - alertname: ShardgateLimitHit
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: p, limit: a}
            exp_annotations: {summary: "p keeps enforcing the limit a"}

  - interval: 1m
    input_series:
      - {series: 'shardgate_statement_duration_seconds_count{instance="p", plan="direct"}', values: 0+1000x20}
      - {series: 'shardgate_slow_statements_total{instance="p"}', values: 0+20x20}
      - {series: 'shardgate_statement_duration_seconds_count{instance="q", plan="direct"}', values: 0+1000x20}
      - {series: 'shardgate_slow_statements_total{instance="q"}', values: 0+5x20}
    alert_rule_test:
      - {alertname: ShardgateStatementsSlow, eval_time: 9m}
      - alertname: ShardgateStatementsSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: p}
            exp_annotations: {summary: "Over 1% of the statements on p are slow"}

  - interval: 1m
    input_series:
      - {series: 'shardgate_statement_duration_seconds_count{instance="p", plan="direct"}', values: 0+600x30}
      - {series: 'shardgate_statement_duration_seconds_count{instance="p", plan="merge"}', values: 0+400x30}
      - {series: 'shardgate_statement_errors_total{instance="p", cause="refused"}', values: 0+20x30}
      - {series: 'shardgate_statement_duration_seconds_count{instance="q", plan="direct"}', values: 0+1000x30}
      - {series: 'shardgate_statement_errors_total{instance="q", cause="refused"}', values: 0+5x30}
      - {series: 'shardgate_statement_errors_total{instance="q", cause="sql"}', values: 0+500x30}
    alert_rule_test:
      - {alertname: ShardgateStatementsRefused, eval_time: 9m}
      - alertname: ShardgateStatementsRefused
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: p}
            exp_annotations: {summary: "p refuses over 1% of its statements as unsupported"}

  - interval: 1m
    input_series:
      - {series: 'shardgate_login_failures_total{instance="p"}', values: 0+30x20}
      - {series: 'shardgate_login_failures_total{instance="q"}', values: 0+2x20}
    alert_rule_test:
      - {alertname: ShardgateLoginsFailing, eval_time: 9m}
      - alertname: ShardgateLoginsFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: p}
            exp_annotations: {summary: "p refuses over 6 logins a minute"}

  - interval: 1m
    input_series:
      - {series: 'shardgate_config_last_reload_successful{instance="p"}', values: 1 0x7 1x5}
    alert_rule_test:
      - {alertname: ShardgateReloadFailed, eval_time: 5m}
      - {alertname: ShardgateReloadFailed, eval_time: 10m}
      - alertname: ShardgateReloadFailed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: p}
            exp_annotations: {summary: "p rejected its file, and runs on the old one"}

  - interval: 1m
    input_series:
      - {series: 'shardgate_panics_total{instance="p"}', values: 0x4 1x30}
    alert_rule_test:
      - {alertname: ShardgatePanicked, eval_time: 4m}
      - {alertname: ShardgatePanicked, eval_time: 25m}
      - alertname: ShardgatePanicked
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: p}
            exp_annotations: {summary: "A panic has ended a connection on p"}
