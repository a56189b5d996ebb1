# docs/alerts.md says what to do for each. The proxies must be scraped as the job "shardgate".
groups:
  - name: shardgate
    rules:
      - alert: ShardgateDown
        expr: up{job="shardgate"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer Prometheus"

      - alert: ShardgateNotScraped
        expr: absent(up{job="shardgate"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus knows of no proxy"

      - alert: ShardgateNoPrimary
        expr: sum by (instance, database, shard) (shardgate_backend_primary * shardgate_backend_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} reaches no primary of {{ $labels.database }}.{{ $labels.shard }}"

      - alert: ShardgateStatementsFailing
        expr: |
          sum by (instance) (rate(shardgate_statement_errors_total{cause="unavailable"}[5m]))
            / sum by (instance) (rate(shardgate_statement_duration_seconds_count[5m])) > 0.01
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Over 1% of the statements on {{ $labels.instance }} fail for want of a shard"

      - alert: ShardgateTransactionUnresolved
        expr: shardgate_xa_oldest_unresolved_seconds > 30
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} finds a prepared transaction that recovery cannot finish"

      - alert: ShardgateTransactionTorn
        expr: shardgate_xa_torn_transactions > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} finds that a shard has lost its part of a transaction, and refuses those rows"

      - alert: ShardgateCommitOutcomeUnknown
        expr: increase(shardgate_commits_total{kind="unknown"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not tell a client whether it had committed"

      - alert: ShardgateBackendDown
        expr: shardgate_backend_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use {{ $labels.backend }}"

      # Unknown lag is +Inf. A backend that is down has its own alert.
      - alert: ShardgateReplicaLagging
        expr: |
          shardgate_backend_lag_seconds > 10
            and shardgate_backend_up == 1
            and shardgate_backend_primary == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.backend }} is over 10 s behind, or its lag is unknown"

      - alert: ShardgatePrimaryChanged
        expr: increase(shardgate_primary_changes_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has followed a promotion"

      # Seconds waited per second is the mean length of the queue.
      - alert: ShardgatePoolSaturated
        expr: rate(shardgate_pool_wait_seconds_total[5m]) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Statements on {{ $labels.instance }} queue for connections to {{ $labels.server }}"

      # One burst leaves the window before the alert fires.
      - alert: ShardgateLimitHit
        expr: rate(shardgate_limit_hits_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps enforcing the limit {{ $labels.limit }}"

      - alert: ShardgateStatementsSlow
        expr: |
          sum by (instance) (rate(shardgate_slow_statements_total[5m]))
            / sum by (instance) (rate(shardgate_statement_duration_seconds_count[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the statements on {{ $labels.instance }} are slow"

      - alert: ShardgateStatementsRefused
        expr: |
          sum by (instance) (rate(shardgate_statement_errors_total{cause="refused"}[5m]))
            / sum by (instance) (rate(shardgate_statement_duration_seconds_count[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses over 1% of its statements as unsupported"

      - alert: ShardgateLoginsFailing
        expr: rate(shardgate_login_failures_total[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses over 6 logins a minute"

      - alert: ShardgateReloadFailed
        expr: shardgate_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} rejected its file, and runs on the old one"

      - alert: ShardgatePanicked
        expr: increase(shardgate_panics_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A panic has ended a connection on {{ $labels.instance }}"
