rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: skew shows across members, and not in an even, small or lone lag
    interval: 1m
    input_series:
      - series: keyweir_consumer_lag{instance="a", messaging_consumer_group_name="skewed", messaging_destination_name="orders", messaging_destination_partition_id="0"}
        values: 5000+0x20
      - series: keyweir_consumer_lag{instance="b", messaging_consumer_group_name="skewed", messaging_destination_name="orders", messaging_destination_partition_id="1"}
        values: 5+0x20
      - series: keyweir_consumer_lag{instance="a", messaging_consumer_group_name="even", messaging_destination_name="orders", messaging_destination_partition_id="0"}
        values: 5000+0x20
      - series: keyweir_consumer_lag{instance="b", messaging_consumer_group_name="even", messaging_destination_name="orders", messaging_destination_partition_id="1"}
        values: 4000+0x20
      - series: keyweir_consumer_lag{instance="a", messaging_consumer_group_name="small", messaging_destination_name="orders", messaging_destination_partition_id="0"}
        values: 500+0x20
      - series: keyweir_consumer_lag{instance="b", messaging_consumer_group_name="small", messaging_destination_name="orders", messaging_destination_partition_id="1"}
        values: 0+0x20
      - series: keyweir_consumer_lag{instance="a", messaging_consumer_group_name="lone", messaging_destination_name="orders", messaging_destination_partition_id="0"}
        values: 5000+0x20
    alert_rule_test:
      - eval_time: 9m
        alertname: KeyweirLagSkewed
        exp_alerts: []
      - eval_time: 12m
        alertname: KeyweirLagSkewed
        exp_alerts:
          - exp_labels: {severity: warning, messaging_consumer_group_name: skewed, messaging_destination_name: orders}
            exp_annotations: {summary: "One partition is far behind the rest. Run: keyweir keys orders"}

  - name: a slow rebalance fires, even as a member's first
    interval: 1m
    input_series:
      - series: keyweir_consumer_rebalance_duration_seconds_count{instance="a", messaging_consumer_group_name="first"}
        values: 1+0x40
      - series: keyweir_consumer_rebalance_duration_seconds_bucket{instance="a", messaging_consumer_group_name="first", le="10"}
        values: 0+0x40
      - series: keyweir_consumer_rebalance_duration_seconds_count{instance="a", messaging_consumer_group_name="later"}
        values: 1+0x19 2+0x20
      - series: keyweir_consumer_rebalance_duration_seconds_bucket{instance="a", messaging_consumer_group_name="later", le="10.0"}
        values: 1+0x40
      - series: keyweir_consumer_rebalance_duration_seconds_count{instance="a", messaging_consumer_group_name="quick"}
        values: 1+1x40
      - series: keyweir_consumer_rebalance_duration_seconds_bucket{instance="a", messaging_consumer_group_name="quick", le="10"}
        values: 1+1x40
    alert_rule_test:
      - eval_time: 2m
        alertname: KeyweirRebalanceSlow
        exp_alerts:
          - exp_labels: {severity: warning, messaging_consumer_group_name: first}
            exp_annotations: {summary: "A rebalance took over 10 s. Look for a member that died, has long calls or has a slow hook."}
      - eval_time: 15m
        alertname: KeyweirRebalanceSlow
        exp_alerts: []
      - eval_time: 22m
        alertname: KeyweirRebalanceSlow
        exp_alerts:
          - exp_labels: {severity: warning, messaging_consumer_group_name: later}
            exp_annotations: {summary: "A rebalance took over 10 s. Look for a member that died, has long calls or has a slow hook."}
      - eval_time: 35m
        alertname: KeyweirRebalanceSlow
        exp_alerts: []

  - name: a waiting key and a stuck call fire, and a backlog that moves does not
    interval: 1m
    input_series:
      - series: keyweir_consumer_oldest_age_seconds{instance="a", messaging_consumer_group_name="waiting", messaging_destination_name="orders", messaging_destination_partition_id="0"}
        values: 0+60x20
      - series: keyweir_consumer_oldest_age_seconds{instance="a", messaging_consumer_group_name="gaining", messaging_destination_name="orders", messaging_destination_partition_id="0"}
        values: 9000-60x20
      - series: keyweir_consumer_oldest_age_seconds{instance="a", messaging_consumer_group_name="slipping", messaging_destination_name="orders", messaging_destination_partition_id="0"}
        values: 9000+30x20
      - series: keyweir_consumer_stuck_calls{instance="a", messaging_consumer_group_name="stuck"}
        values: 0+0x5 1+0x15
    alert_rule_test:
      - eval_time: 9m
        alertname: KeyweirKeyWaiting
        exp_alerts: []
      - eval_time: 12m
        alertname: KeyweirKeyWaiting
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, messaging_consumer_group_name: waiting, messaging_destination_name: orders, messaging_destination_partition_id: "0"}
            exp_annotations: {summary: "A record holds up its key. Run: keyweir lag waiting"}
      - eval_time: 4m
        alertname: KeyweirCallStuck
        exp_alerts: []
      - eval_time: 7m
        alertname: KeyweirCallStuck
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, messaging_consumer_group_name: stuck}
            exp_annotations: {summary: "A call has outlasted StuckAfter. The log names its record."}

  - name: dead letters fire, even before the first scrape
    interval: 1m
    input_series:
      - series: keyweir_consumer_dead_letters_total{instance="a", messaging_consumer_group_name="first", messaging_destination_name="orders"}
        values: 2+0x40
      - series: keyweir_consumer_dead_letters_total{instance="a", messaging_consumer_group_name="later", messaging_destination_name="orders"}
        values: 0+0x19 1+0x20
    alert_rule_test:
      - eval_time: 1m
        alertname: KeyweirDeadLetters
        exp_alerts:
          - exp_labels: {severity: warning, messaging_consumer_group_name: first, messaging_destination_name: orders}
            exp_annotations: {summary: "Records went to the dead-letter topic. See why with keyweir dlq list."}
      - eval_time: 15m
        alertname: KeyweirDeadLetters
        exp_alerts: []
      - eval_time: 22m
        alertname: KeyweirDeadLetters
        exp_alerts:
          - exp_labels: {severity: warning, messaging_consumer_group_name: later, messaging_destination_name: orders}
            exp_annotations: {summary: "Records went to the dead-letter topic. See why with keyweir dlq list."}
      - eval_time: 35m
        alertname: KeyweirDeadLetters
        exp_alerts: []

  - name: data loss fires, even before the first scrape
    interval: 1m
    input_series:
      - series: keyweir_consumer_data_losses_total{instance="a", messaging_consumer_group_name="first"}
        values: 1+0x80
      - series: keyweir_consumer_data_losses_total{instance="a", messaging_consumer_group_name="later"}
        values: 0+0x69 1+0x10
    alert_rule_test:
      - eval_time: 1m
        alertname: KeyweirDataLoss
        exp_alerts:
          - exp_labels: {severity: critical, messaging_consumer_group_name: first}
            exp_annotations: {summary: "Records were deleted before they were handled. The log has their offsets."}
      - eval_time: 65m
        alertname: KeyweirDataLoss
        exp_alerts: []
      - eval_time: 72m
        alertname: KeyweirDataLoss
        exp_alerts:
          - exp_labels: {severity: critical, messaging_consumer_group_name: later}
            exp_annotations: {summary: "Records were deleted before they were handled. The log has their offsets."}

  - name: a failed scrape does not fire again for old events
    interval: 1m
    input_series:
      - series: keyweir_consumer_data_losses_total{instance="a", messaging_consumer_group_name="old"}
        values: 1+0x69 stale 1+0x70
      - series: keyweir_consumer_dead_letters_total{instance="a", messaging_consumer_group_name="old", messaging_destination_name="orders"}
        values: 1+0x69 stale 1+0x70
      - series: keyweir_consumer_rebalance_duration_seconds_count{instance="a", messaging_consumer_group_name="old"}
        values: 1+0x69 stale 1+0x70
      - series: keyweir_consumer_rebalance_duration_seconds_bucket{instance="a", messaging_consumer_group_name="old", le="10"}
        values: 0+0x69 stale 0+0x70
    alert_rule_test:
      - {eval_time: 71m, alertname: KeyweirDataLoss, exp_alerts: []}
      - {eval_time: 130m, alertname: KeyweirDataLoss, exp_alerts: []}
      - {eval_time: 71m, alertname: KeyweirDeadLetters, exp_alerts: []}
      - {eval_time: 80m, alertname: KeyweirDeadLetters, exp_alerts: []}
      - {eval_time: 71m, alertname: KeyweirRebalanceSlow, exp_alerts: []}
      - {eval_time: 80m, alertname: KeyweirRebalanceSlow, exp_alerts: []}

  - name: a failed scrape does not interrupt an alert, and an event during a long gap fires
    interval: 1m
    input_series:
      - series: keyweir_consumer_data_losses_total{instance="a", messaging_consumer_group_name="young"}
        values: 1+0x4 stale 1+0x100
      - series: keyweir_consumer_data_losses_total{instance="a", messaging_consumer_group_name="gap"}
        values: 0+0x4 stale _x80 1+0x10
    alert_rule_test:
      - eval_time: 5m
        alertname: KeyweirDataLoss
        exp_alerts:
          - exp_labels: {severity: critical, messaging_consumer_group_name: young}
            exp_annotations: {summary: "Records were deleted before they were handled. The log has their offsets."}
      - eval_time: 90m
        alertname: KeyweirDataLoss
        exp_alerts:
          - exp_labels: {severity: critical, messaging_consumer_group_name: gap}
            exp_annotations: {summary: "Records were deleted before they were handled. The log has their offsets."}

  - name: an outage and a pause by waiting keys fire, and a short outage and a full buffer do not
    interval: 1m
    input_series:
      - series: keyweir_consumer_outage{instance="a", messaging_consumer_group_name="down", messaging_destination_name="orders"}
        values: 1+0x10
      - series: keyweir_consumer_outage{instance="b", messaging_consumer_group_name="down", messaging_destination_name="orders"}
        values: 1+0x10
      - series: keyweir_consumer_outage{instance="a", messaging_consumer_group_name="brief", messaging_destination_name="orders"}
        values: 0+0x4 1+0x2 0+0x3
      - series: keyweir_consumer_paused{instance="a", messaging_consumer_group_name="waiting", messaging_destination_name="orders", messaging_destination_partition_id="0", keyweir_limit="waiting_keys"}
        values: 1+0x10
      - series: keyweir_consumer_paused{instance="a", messaging_consumer_group_name="busy", messaging_destination_name="orders", messaging_destination_partition_id="0", keyweir_limit="buffer"}
        values: 1+0x10
    alert_rule_test:
      - {eval_time: 4m, alertname: KeyweirOutage, exp_alerts: []}
      - eval_time: 7m
        alertname: KeyweirOutage
        exp_alerts:
          - exp_labels: {severity: critical, messaging_consumer_group_name: down, messaging_destination_name: orders}
            exp_annotations: {summary: "A handler's calls all fail. The log has the error. Mend the dependency."}
      - {eval_time: 4m, alertname: KeyweirPartitionPaused, exp_alerts: []}
      - eval_time: 7m
        alertname: KeyweirPartitionPaused
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, messaging_consumer_group_name: waiting, messaging_destination_name: orders,
              messaging_destination_partition_id: "0", keyweir_limit: waiting_keys}
            exp_annotations: {summary: "So many keys are waiting that the partition is no longer fetched. Mend what they wait for."}

  - name: a share group's lag fires once for all members, unless it is small or falling
    interval: 1m
    input_series:
      - series: keyweir_consumer_share_lag{instance="a", messaging_consumer_group_name="behind", messaging_destination_name="orders"}
        values: 5000+0x20
      - series: keyweir_consumer_share_lag{instance="b", messaging_consumer_group_name="behind", messaging_destination_name="orders"}
        values: 5000+0x20
      - series: keyweir_consumer_share_lag{instance="a", messaging_consumer_group_name="gaining", messaging_destination_name="orders"}
        values: 9000-100x20
      - series: keyweir_consumer_share_lag{instance="a", messaging_consumer_group_name="small", messaging_destination_name="orders"}
        values: 600+0x20
      - series: keyweir_consumer_share_lag{instance="b", messaging_consumer_group_name="small", messaging_destination_name="orders"}
        values: 600+0x20
    alert_rule_test:
      - {eval_time: 9m, alertname: KeyweirShareLag, exp_alerts: []}
      - eval_time: 13m
        alertname: KeyweirShareLag
        exp_alerts:
          - exp_labels: {severity: warning, messaging_consumer_group_name: behind, messaging_destination_name: orders}
            exp_annotations: {summary: "A share group is behind and not catching up. Run: keyweir lag behind"}
