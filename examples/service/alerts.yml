# Prometheus rules for services that use keyweir. Test them with
#   promtool test rules alerts_test.yml
#
# increase() misses a series whose first sample is already above zero, as after
# a slow first rebalance. So each rule on a count also looks for young series.
groups:
  - name: keyweir
    rules:
      # Each member sees only its own partitions. During a handover two may report one.
      - record: partition:keyweir_consumer_lag:max
        expr: max by (messaging_consumer_group_name, messaging_destination_name, messaging_destination_partition_id) (keyweir_consumer_lag)

      # The largest lag over the mean of the others.
      - record: topic:keyweir_consumer_lag:skew
        expr: |
          max without (messaging_destination_partition_id) (partition:keyweir_consumer_lag:max)
          / clamp_min(
            (sum without (messaging_destination_partition_id) (partition:keyweir_consumer_lag:max)
              - max without (messaging_destination_partition_id) (partition:keyweir_consumer_lag:max))
            / (count without (messaging_destination_partition_id) (partition:keyweir_consumer_lag:max) - 1 > 0),
          1)

      # Prometheus 3 stores the bound as 10.0.
      - record: instance:keyweir_consumer_slow_rebalances:total
        expr: keyweir_consumer_rebalance_duration_seconds_count - ignoring (le) keyweir_consumer_rebalance_duration_seconds_bucket{le=~"10|10.0"}

      - alert: KeyweirLagSkewed
        expr: |
          topic:keyweir_consumer_lag:skew >= 5
          and max without (messaging_destination_partition_id) (partition:keyweir_consumer_lag:max) >= 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One partition is far behind the rest. Run: keyweir keys {{ $labels.messaging_destination_name }}"

      - alert: KeyweirRebalanceSlow
        expr: |
          sum by (messaging_consumer_group_name) (
            increase(instance:keyweir_consumer_slow_rebalances:total[10m]) > 0
            or (instance:keyweir_consumer_slow_rebalances:total > 0 unless instance:keyweir_consumer_slow_rebalances:total offset 10m)
          )
        labels: {severity: warning}
        annotations:
          summary: A rebalance took over 10 s. Look for a member that died, has long calls or has a slow hook.

      # In a backlog the oldest record is old too, but only one that stays ages as fast as the clock.
      - alert: KeyweirRecordStuck
        expr: keyweir_consumer_oldest_age_seconds > 300 and deriv(keyweir_consumer_oldest_age_seconds[5m]) > 0.99
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A record holds up its key. Run: keyweir lag {{ $labels.messaging_consumer_group_name }}"

      - alert: KeyweirCallStuck
        expr: keyweir_consumer_stuck_calls > 0
        labels: {severity: critical}
        annotations:
          summary: A call has outlasted StuckAfter. The log names its record.

      - alert: KeyweirDeadLetters
        expr: |
          sum by (messaging_consumer_group_name, messaging_destination_name) (
            increase(keyweir_consumer_dead_letters_total[10m]) > 0
            or (keyweir_consumer_dead_letters_total > 0 unless keyweir_consumer_dead_letters_total offset 10m)
          )
        labels: {severity: warning}
        annotations:
          summary: Records went to the dead-letter topic. See why with keyweir dlq list.

      - alert: KeyweirDataLoss
        expr: |
          sum by (messaging_consumer_group_name) (
            increase(keyweir_consumer_data_losses_total[1h]) > 0
            or (keyweir_consumer_data_losses_total > 0 unless keyweir_consumer_data_losses_total offset 1h)
          )
        labels: {severity: critical}
        annotations:
          summary: Records were deleted before they were handled. The log has their offsets.
