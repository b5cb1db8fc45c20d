# Run with `promtool test rules alerts_test.yml`.
rule_files:
  - alerts.yml

tests:
  - name: a lasting backlog is saturation, and a burst or a share of the cycles is not
    interval: 1m
    input_series:
      - series: 'ebb_job_cycles_total{job="ebb", instance="a", name="cleaner", outcome="ok"}'
        values: '0+60x40'
      - series: 'ebb_job_cycles_total{job="ebb", instance="a", name="cleaner", outcome="error"}'
        values: '0x40'
      - series: 'ebb_job_saturated_cycles_total{job="ebb", instance="a", name="cleaner"}'
        values: '0x10 60+60x14 900x15'
      - series: 'ebb_job_paused{job="ebb", instance="a", name="cleaner"}'
        values: '0x40'
      - series: 'ebb_job_cycles_total{job="ebb", instance="a", name="retention", outcome="ok"}'
        values: '0+60x40'
      - series: 'ebb_job_saturated_cycles_total{job="ebb", instance="a", name="retention"}'
        values: '0x10 60+60x5 360x24'
      - series: 'ebb_job_cycles_total{job="ebb", instance="a", name="delivery", outcome="ok"}'
        values: '0+60x40'
      - series: 'ebb_job_saturated_cycles_total{job="ebb", instance="a", name="delivery"}'
        values: '0+30x40'
    alert_rule_test:
      - {eval_time: 18m, alertname: EbbJobSaturated}
      - eval_time: 21m
        alertname: EbbJobSaturated
        exp_alerts:
          - exp_labels: {severity: warning, job: ebb, instance: a, name: cleaner}
            exp_annotations:
              summary: 'Job cleaner on a leaves work behind in nearly every cycle.'
              action: 'If its lag falls, wait. If not, raise its cap or budget, or add a broker.'
      - {eval_time: 28m, alertname: EbbJobSaturated}
    promql_expr_test:
      - expr: 'max_over_time(ALERTS{name!="cleaner", alertstate="firing"}[40m])'
        eval_time: 40m
        exp_samples: []

  - name: each lag has its own limit
    interval: 1m
    input_series:
      - series: 'ebb_retention_lag_seconds{job="ebb", instance="a"}'
        values: '600x10'
      - series: 'ebb_cleaner_lag_seconds{job="ebb", instance="a"}'
        values: '420x10'
      - series: 'ebb_delivery_lag_seconds{job="ebb", instance="a"}'
        values: '45x10'
      - series: 'ebb_retention_lag_seconds{job="ebb", instance="b"}'
        values: '290x10'
      - series: 'ebb_cleaner_lag_seconds{job="ebb", instance="b"}'
        values: '290x10'
      - series: 'ebb_delivery_lag_seconds{job="ebb", instance="b"}'
        values: '25x10'
      - series: 'ebb_job_paused{job="ebb", instance="a", name="sweeper"}'
        values: '1x10'
    alert_rule_test:
      - {eval_time: 4m, alertname: EbbJobLagging}
      - eval_time: 6m
        alertname: EbbJobLagging
        exp_alerts:
          - exp_labels: {severity: warning, job: ebb, instance: a, name: retention}
            exp_annotations:
              summary: 'Job retention on a is 10m 0s behind.'
              action: 'Run `ebb status` to see whether it is saturated, failing or stalled, and look for "job failed" in the log.'
          - exp_labels: {severity: warning, job: ebb, instance: a, name: cleaner}
            exp_annotations:
              summary: 'Job cleaner on a is 7m 0s behind.'
              action: 'Run `ebb status` to see whether it is saturated, failing or stalled, and look for "job failed" in the log.'
          - exp_labels: {severity: warning, job: ebb, instance: a, name: delivery}
            exp_annotations:
              summary: 'Job delivery on a is 45s behind.'
              action: 'Run `ebb status` to see whether it is saturated, failing or stalled, and look for "job failed" in the log.'

  - name: errors and panics are failure when they are most of the cycles
    interval: 1m
    input_series:
      - series: 'ebb_job_cycles_total{job="ebb", instance="a", name="cleaner", outcome="ok"}'
        values: '0x10'
      - series: 'ebb_job_cycles_total{job="ebb", instance="a", name="cleaner", outcome="error"}'
        values: '0+3x10'
      - series: 'ebb_job_cycles_total{job="ebb", instance="a", name="sweeper", outcome="ok"}'
        values: '0+1x10'
      - series: 'ebb_job_cycles_total{job="ebb", instance="a", name="sweeper", outcome="panic"}'
        values: '0+11x10'
      - series: 'ebb_job_cycles_total{job="ebb", instance="a", name="retention", outcome="ok"}'
        values: '0+110x10'
      - series: 'ebb_job_cycles_total{job="ebb", instance="a", name="retention", outcome="error"}'
        values: '0+10x10'
    alert_rule_test:
      - {eval_time: 2m, alertname: EbbJobFailing}
      - eval_time: 4m
        alertname: EbbJobFailing
        exp_alerts:
          - exp_labels: {severity: critical, job: ebb, instance: a, name: cleaner}
            exp_annotations:
              summary: 'Most cycles of job cleaner on a fail.'
              action: 'Mend the error that `ebb jobs list` shows. The job retries by itself.'
          - exp_labels: {severity: critical, job: ebb, instance: a, name: sweeper}
            exp_annotations:
              summary: 'Most cycles of job sweeper on a fail.'
              action: 'Mend the error that `ebb jobs list` shows. The job retries by itself.'

  - name: a job that ends no cycle is stalled, and one that waits out a slow call is not
    interval: 1m
    input_series:
      - series: 'ebb_job_overdue_seconds{job="ebb", instance="a", name="cleaner"}'
        values: '0+60x10'
      - series: 'ebb_job_paused{job="ebb", instance="a", name="cleaner"}'
        values: '0x10'
      - series: 'ebb_job_overdue_seconds{job="ebb", instance="a", name="retention"}'
        values: '60x10'
    alert_rule_test:
      - {eval_time: 3m, alertname: EbbJobStalled}
      - eval_time: 5m
        alertname: EbbJobStalled
        exp_alerts:
          - exp_labels: {severity: critical, job: ebb, instance: a, name: cleaner}
            exp_annotations:
              summary: 'Job cleaner on a has stopped ending cycles.'
              action: 'See on the status page which jobs hold the workers, and restart the broker.'

  - name: a paused job gives one alert for the cluster and no other
    interval: 1m
    input_series:
      - series: 'ebb_job_paused{job="ebb", instance="a", name="cleaner"}'
        values: '0 1x70 0x5'
      - series: 'ebb_job_paused{job="ebb", instance="b", name="cleaner"}'
        values: '0 1x70 0x5'
      - series: 'ebb_job_overdue_seconds{job="ebb", instance="a", name="cleaner"}'
        values: '0+60x70 0x5'
      - series: 'ebb_cleaner_lag_seconds{job="ebb", instance="a"}'
        values: '0+60x70 0x5'
      - series: 'ebb_job_cycles_total{job="ebb", instance="a", name="cleaner", outcome="error"}'
        values: '0 60x75'
      - series: 'ebb_job_saturated_cycles_total{job="ebb", instance="a", name="cleaner"}'
        values: '0 60x75'
    alert_rule_test:
      - {eval_time: 59m, alertname: EbbJobPaused}
      - eval_time: 62m
        alertname: EbbJobPaused
        exp_alerts:
          - exp_labels: {severity: warning, job: ebb, name: cleaner}
            exp_annotations:
              summary: 'Job cleaner has been paused for over an hour.'
              action: 'Read the reason in `ebb jobs list`. Once it is gone, run `ebb jobs resume cleaner`.'
      - {eval_time: 73m, alertname: EbbJobPaused}
    promql_expr_test:
      - expr: 'max_over_time(ALERTS{alertname!="EbbJobPaused"}[75m])'
        eval_time: 75m
        exp_samples: []

  - name: a forced shutdown shows once for the cluster, for an hour
    interval: 1m
    input_series:
      - series: 'ebb_forced_shutdown_timestamp_seconds{job="ebb", instance="a"}'
        values: '0x9 600x70'
      - series: 'ebb_forced_shutdown_timestamp_seconds{job="ebb", instance="b"}'
        values: '0x9 600x70'
    alert_rule_test:
      - {eval_time: 9m, alertname: EbbForcedShutdown}
      - eval_time: 11m
        alertname: EbbForcedShutdown
        exp_alerts:
          - exp_labels: {severity: warning, job: ebb}
            exp_annotations:
              summary: 'A broker outran its shutdown grace within the last hour.'
              action: 'Find "the shutdown grace is over" in the logs, which names what still ran.'
      - {eval_time: 71m, alertname: EbbForcedShutdown}

  - name: one corrupt read is enough
    interval: 1m
    input_series:
      - series: 'ebb_reader_corrupt_reads_total{job="ebb", instance="a"}'
        values: '0x4 1x20'
      - series: 'ebb_reader_corrupt_reads_total{job="ebb", instance="b"}'
        values: '0x25'
    alert_rule_test:
      - {eval_time: 4m, alertname: EbbCorruptReads}
      - eval_time: 5m
        alertname: EbbCorruptReads
        exp_alerts:
          - exp_labels: {severity: critical, job: ebb, instance: a}
            exp_annotations:
              summary: 'Records that were asked of a are missing or damaged in the object store.'
              action: 'Run `ebb check --deep`, which names the objects and the offsets.'
      - {eval_time: 21m, alertname: EbbCorruptReads}

  - name: an outage that lasts is an alert, and a short one or a refusal is not
    interval: 1m
    input_series:
      - series: 'ebb_kafka_errors_total{job="ebb", instance="a", api="Produce", cause="unavailable"}'
        values: '0+9x10'
      - series: 'ebb_kafka_errors_total{job="ebb", instance="a", api="Fetch", cause="unavailable"}'
        values: '0+9x10'
      - series: 'ebb_kafka_errors_total{job="ebb", instance="b", api="Produce", cause="unavailable"}'
        values: '0 9x9'
      - series: 'ebb_kafka_errors_total{job="ebb", instance="b", api="Produce", cause="refused"}'
        values: '0+9x10'
    alert_rule_test:
      - {eval_time: 5m, alertname: EbbStorageUnavailable}
      - eval_time: 7m
        alertname: EbbStorageUnavailable
        exp_alerts:
          - exp_labels: {severity: critical, job: ebb, instance: a}
            exp_annotations:
              summary: 'Kafka requests to a keep failing for want of storage.'
              action: 'Find "storage is unavailable" in the log, which gives the error of the database or the object store.'

  - name: a missed erasure deadline fires once for the cluster, and a brief one does not
    interval: 1m
    input_series:
      - series: 'ebb_erasure_overdue_seconds{job="ebb", instance="a"}'
        values: '0 5 0 0 60+60x5'
      - series: 'ebb_erasure_overdue_seconds{job="ebb", instance="b"}'
        values: '0 5 0 0 60+60x5'
    alert_rule_test:
      - {eval_time: 3m, alertname: EbbErasureOverdue}
      - eval_time: 6m
        alertname: EbbErasureOverdue
        exp_alerts:
          - exp_labels: {severity: critical, job: ebb}
            exp_annotations:
              summary: 'Unreadable bytes are 3m 0s past their erasure deadline.'
              action: 'See in `ebb status` whether retention, the merger or the cleaner is paused, failing or not run by any broker.'

  - name: the merger's damage and lag fire
    interval: 1m
    input_series:
      - series: 'ebb_merger_damaged_extents_total{job="ebb", instance="a"}'
        values: '0x5 1x10'
      - series: 'ebb_merger_lag_seconds{job="ebb", instance="a"}'
        values: '600x10'
    alert_rule_test:
      - {eval_time: 4m, alertname: EbbMergerFoundDamage}
      - eval_time: 8m
        alertname: EbbMergerFoundDamage
        exp_alerts:
          - exp_labels: {severity: critical, job: ebb, instance: a}
            exp_annotations:
              summary: 'The merger on a found live records missing or damaged in the object store.'
              action: 'Run `ebb check --deep`, which names the objects and the offsets.'
      - eval_time: 8m
        alertname: EbbJobLagging
        exp_alerts:
          - exp_labels: {severity: warning, job: ebb, instance: a, name: merger}
            exp_annotations:
              summary: 'Job merger on a is 10m 0s behind.'
              action: 'Run `ebb status` to see whether it is saturated, failing or stalled, and look for "job failed" in the log.'

  - name: a transaction that stays open fires, and a run of short ones does not
    interval: 1m
    input_series:
      - series: 'ebb_transaction_oldest_open_seconds{job="ebb", instance="a"}'
        values: '60x9 0+60x10'
    alert_rule_test:
      - {eval_time: 15m, alertname: EbbTransactionOld}
      - eval_time: 18m
        alertname: EbbTransactionOld
        exp_alerts:
          - exp_labels: {severity: warning, job: ebb}
            exp_annotations:
              summary: 'A transaction has been open for 8m 0s, and holds back readers of committed records.'
              action: 'Run `ebb transaction list`. If its producer is stuck, run `ebb transaction abort ID`.'

  - name: a partition that stays blocked fires, as does the compactor's lag
    interval: 1m
    input_series:
      - series: 'ebb_compactor_blocked_partitions{job="ebb", instance="a"}'
        values: '1x4 0 2x15'
      - series: 'ebb_compactor_lag_seconds{job="ebb", instance="a"}'
        values: '600x10'
    alert_rule_test:
      - {eval_time: 12m, alertname: EbbCompactionBlocked}
      - eval_time: 17m
        alertname: EbbCompactionBlocked
        exp_alerts:
          - exp_labels: {severity: critical, job: ebb}
            exp_annotations:
              summary: 'Partitions that cannot be compacted: 2.'
              action: 'Run `ebb status`, which names them and the cause.'
      - eval_time: 8m
        alertname: EbbJobLagging
        exp_alerts:
          - exp_labels: {severity: warning, job: ebb, instance: a, name: compactor}
            exp_annotations:
              summary: 'Job compactor on a is 10m 0s behind.'
              action: 'Run `ebb status` to see whether it is saturated, failing or stalled, and look for "job failed" in the log.'

  - name: pinned bytes fire only where no merger can work
    interval: 1m
    input_series:
      - {series: 'ebb_stored_bytes{job="old", state="pinned"}', values: '5000000000x80'}
      - {series: 'ebb_stored_bytes{job="old", state="live"}', values: '1000000000x80'}
      - {series: 'ebb_format_level{job="old"}', values: '1x80'}
      - {series: 'ebb_merger_lag_seconds{job="old"}', values: '0x80'}
      - {series: 'ebb_stored_bytes{job="off", state="pinned"}', values: '5000000000x80'}
      - {series: 'ebb_stored_bytes{job="off", state="live"}', values: '1000000000x80'}
      - {series: 'ebb_format_level{job="off"}', values: '2x80'}
      - {series: 'ebb_stored_bytes{job="merging", state="pinned"}', values: '5000000000x80'}
      - {series: 'ebb_stored_bytes{job="merging", state="live"}', values: '1000000000x80'}
      - {series: 'ebb_format_level{job="merging"}', values: '2x80'}
      - {series: 'ebb_merger_lag_seconds{job="merging"}', values: '0x80'}
    alert_rule_test:
      - eval_time: 70m
        alertname: EbbPinnedBytesNotReclaimed
        exp_alerts:
          - exp_labels: {severity: warning, job: "old"}
            exp_annotations:
              summary: 'Most stored bytes are pinned, and nothing merges them.'
              action: 'Run `ebb upgrade` if `ebb status` asks for it, and have a broker run the job merger.'
          - exp_labels: {severity: warning, job: "off"}
            exp_annotations:
              summary: 'Most stored bytes are pinned, and nothing merges them.'
              action: 'Run `ebb upgrade` if `ebb status` asks for it, and have a broker run the job merger.'

  - name: a snapshot fires after five minutes
    interval: 1m
    input_series:
      - {series: 'ebb_controlplane_oldest_snapshot_age_seconds{job="ebb", instance="a"}', values: '0+60x10'}
    alert_rule_test:
      - {eval_time: 5m, alertname: EbbOldSnapshot}
      - eval_time: 6m
        alertname: EbbOldSnapshot
        exp_alerts:
          - exp_labels: {severity: warning, job: ebb}
            exp_annotations:
              summary: 'A snapshot has kept PostgreSQL from removing dead rows for 6m 0s, so commits slow down.'
              action: 'Find "an old snapshot" in the log, which names its holder and what to do.'
