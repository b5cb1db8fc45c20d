# Prometheus alert rules for Ebb. They take each scrape job for one cluster.
# README.md, beside this file, says more about what to do.
groups:
  - name: ebb
    rules:
      - alert: EbbJobSaturated
        expr: |
          rate(ebb_job_saturated_cycles_total[5m]) / sum without (outcome) (rate(ebb_job_cycles_total[5m])) > 0.9
          unless ebb_job_paused == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'Job {{ $labels.name }} on {{ $labels.instance }} leaves work behind in nearly every cycle.'
          action: 'If its lag falls, wait. If not, raise its cap or budget, or add a broker.'

      - alert: EbbJobLagging
        expr: |
          (
               label_replace(ebb_retention_lag_seconds > 300, "name", "retention", "", "")
            or label_replace(ebb_cleaner_lag_seconds > 300, "name", "cleaner", "", "")
            or label_replace(ebb_merger_lag_seconds > 300, "name", "merger", "", "")
            or label_replace(ebb_compactor_lag_seconds > 300, "name", "compactor", "", "")
            or label_replace(ebb_delivery_lag_seconds > 30, "name", "delivery", "", "")
          )
          unless ebb_job_paused == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'Job {{ $labels.name }} on {{ $labels.instance }} is {{ $value | humanizeDuration }} behind.'
          action: 'Run `ebb status` to see whether it is saturated, failing or stalled, and look for "job failed" in the log.'

      - alert: EbbJobFailing
        expr: |
          sum without (outcome) (rate(ebb_job_cycles_total{outcome=~"error|panic"}[5m]))
            / sum without (outcome) (rate(ebb_job_cycles_total[5m])) > 0.5
          unless ebb_job_paused == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: 'Most cycles of job {{ $labels.name }} on {{ $labels.instance }} fail.'
          action: 'Mend the error that `ebb jobs list` shows. The job retries by itself.'

      - alert: EbbJobStalled
        # The gauge knows of the cluster's pauses, but not of one by a program that embeds the broker.
        expr: ebb_job_overdue_seconds > 120 unless ebb_job_paused == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: 'Job {{ $labels.name }} on {{ $labels.instance }} has stopped ending cycles.'
          action: 'See on the status page which jobs hold the workers, and restart the broker.'

      - alert: EbbJobPaused
        expr: max by (job, name) (ebb_job_paused) == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: 'Job {{ $labels.name }} has been paused for over an hour.'
          action: 'Read the reason in `ebb jobs list`. Once it is gone, run `ebb jobs resume {{ $labels.name }}`.'

      - alert: EbbForcedShutdown
        expr: time() - max by (job) (ebb_forced_shutdown_timestamp_seconds > 0) < 3600
        labels:
          severity: warning
        annotations:
          summary: 'A broker outran its shutdown grace within the last hour.'
          action: 'Find "the shutdown grace is over" in the logs, which names what still ran.'

      - alert: EbbCorruptReads
        expr: increase(ebb_reader_corrupt_reads_total[15m]) > 0
        labels:
          severity: critical
        annotations:
          summary: 'Records that were asked of {{ $labels.instance }} are missing or damaged in the object store.'
          action: 'Run `ebb check --deep`, which names the objects and the offsets.'

      - alert: EbbMergerFoundDamage
        expr: increase(ebb_merger_damaged_extents_total[1h]) > 0
        labels:
          severity: critical
        annotations:
          summary: 'The merger on {{ $labels.instance }} found live records missing or damaged in the object store.'
          action: 'Run `ebb check --deep`, which names the objects and the offsets.'

      - alert: EbbCompactionBlocked
        expr: max by (job) (ebb_compactor_blocked_partitions) > 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: 'Partitions that cannot be compacted: {{ $value }}.'
          action: 'Run `ebb status`, which names them and the cause.'

      - alert: EbbTransactionOld
        expr: max by (job) (ebb_transaction_oldest_open_seconds) > 300
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: 'A transaction has been open for {{ $value | humanizeDuration }}, and holds back readers of committed records.'
          action: 'Run `ebb transaction list`. If its producer is stuck, run `ebb transaction abort ID`.'

      - alert: EbbErasureOverdue
        expr: max by (job) (ebb_erasure_overdue_seconds) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: 'Unreadable bytes are {{ $value | humanizeDuration }} past their erasure deadline.'
          action: 'See in `ebb status` whether retention, the merger or the cleaner is paused, failing or not run by any broker.'

      - alert: EbbPinnedBytesNotReclaimed
        expr: |
          max by (job) (ebb_stored_bytes{state="pinned"}) > max by (job) (ebb_stored_bytes{state="live"}) + 2^30
          unless (count by (job) (ebb_merger_lag_seconds) and max by (job) (ebb_format_level) >= 2)
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: 'Most stored bytes are pinned, and nothing merges them.'
          action: 'Run `ebb upgrade` if `ebb status` asks for it, and have a broker run the job merger.'

      - alert: EbbOldSnapshot
        expr: max by (job) (ebb_controlplane_oldest_snapshot_age_seconds) > 300
        labels:
          severity: warning
        annotations:
          summary: 'A snapshot has kept PostgreSQL from removing dead rows for {{ $value | humanizeDuration }}, so commits slow down.'
          action: 'Find "an old snapshot" in the log, which names its holder and what to do.'

      - alert: EbbStorageUnavailable
        expr: sum without (api, cause) (rate(ebb_kafka_errors_total{cause="unavailable"}[2m])) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: 'Kafka requests to {{ $labels.instance }} keep failing for want of storage.'
          action: 'Find "storage is unavailable" in the log, which gives the error of the database or the object store.'
