# Prometheus rules for services that use keyweir. Test them with
#   promtool test rules alerts_test.yml
#
# increase() misses a series whose first sample is already above zero, as after
# a slow first rebalance. So each rule on a count also compares its last value
# with the last one from before the window. It looks back a day for that, since a
# failed scrape leaves a gap, and an old count after a gap is no new event.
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
            or (
              last_over_time(instance:keyweir_consumer_slow_rebalances:total[10m]) > 0
              unless last_over_time(instance:keyweir_consumer_slow_rebalances:total[10m])
                == last_over_time(instance:keyweir_consumer_slow_rebalances:total[1d] offset 10m)
            )
          )
        labels: {severity: warning}
        annotations:
          summary: A rebalance took over 10 s. Look for a member that died, has long calls or has a slow hook.

      # In a backlog the oldest record is old too, but only one that stays ages as fast as the clock.
      - alert: KeyweirKeyWaiting
        expr: keyweir_consumer_oldest_age_seconds > 300 and deriv(keyweir_consumer_oldest_age_seconds[5m]) > 0.99
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A record holds up its key. Run: keyweir lag {{ $labels.messaging_consumer_group_name }}"

      - alert: KeyweirPartitionPaused
        expr: keyweir_consumer_paused{keyweir_limit="waiting_keys"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: So many keys are waiting that the partition is no longer fetched. Mend what they wait for.

      - alert: KeyweirOutage
        expr: max by (messaging_consumer_group_name, messaging_destination_name) (keyweir_consumer_outage) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A handler's calls all fail. The log has the error. Mend the dependency.

      # Every member reports the whole group's lag.
      - record: topic:keyweir_consumer_share_lag:max
        expr: max by (messaging_consumer_group_name, messaging_destination_name) (keyweir_consumer_share_lag)

      - alert: KeyweirShareLag
        expr: topic:keyweir_consumer_share_lag:max >= 1000 and deriv(topic:keyweir_consumer_share_lag:max[10m]) >= 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A share group is behind and not catching up. Run: keyweir lag {{ $labels.messaging_consumer_group_name }}"

      - alert: KeyweirCallStuck
        expr: keyweir_consumer_stuck_calls > 0
        labels: {severity: critical}
        annotations:
          summary: A call has outlasted StuckAfter. The log names its record.

      - alert: KeyweirDeadLetters
        expr: |
          sum by (messaging_consumer_group_name, messaging_destination_name) (
            increase(keyweir_consumer_dead_letters_total[10m]) > 0
            or (
              last_over_time(keyweir_consumer_dead_letters_total[10m]) > 0
              unless last_over_time(keyweir_consumer_dead_letters_total[10m])
                == last_over_time(keyweir_consumer_dead_letters_total[1d] offset 10m)
            )
          )
        labels: {severity: warning}
        annotations:
          summary: Records went to the dead-letter topic. See why with keyweir dlq list.

      - alert: KeyweirDataLoss
        expr: |
          sum by (messaging_consumer_group_name) (
            increase(keyweir_consumer_data_losses_total[1h]) > 0
            or (
              last_over_time(keyweir_consumer_data_losses_total[1h]) > 0
              unless last_over_time(keyweir_consumer_data_losses_total[1h])
                == last_over_time(keyweir_consumer_data_losses_total[1d] offset 1h)
            )
          )
        labels: {severity: critical}
        annotations:
          summary: Records were deleted before they were handled. The log has their offsets.
