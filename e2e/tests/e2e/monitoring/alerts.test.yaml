# Tests of the alerts, for `promtool test rules`. A sample is a minute.
rule_files: [../../../../charts/ottla/files/alerts.yaml]
tests:
  - name: a cluster is down when no node has a leader, not when one has none
    interval: 1m
    input_series:
      - series: ottla_quorum_has_leader{namespace="ns", ottla_dev_cluster="demo", pod="a"}
        values: 0x20
      - series: ottla_quorum_has_leader{namespace="ns", ottla_dev_cluster="demo", pod="b"}
        values: 1x9 0x10
    alert_rule_test:
      - {alertname: OttlaClusterDown, eval_time: 9m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="OttlaClusterDown", alertstate="firing"})
        eval_time: 13m
        exp_samples:
          - {value: 1, labels: '{namespace="ns", ottla_dev_cluster="demo", severity="critical"}'}
  - name: a cluster is down when nothing of it answers
    interval: 1m
    input_series:
      - series: up{namespace="ns", ottla_dev_cluster="demo", pod="demo-broker-0"}
        values: 1x9 0x10
      - series: ottla_quorum_has_leader{namespace="ns", ottla_dev_cluster="demo", pod="demo-broker-0"}
        values: 1x9 stale
    alert_rule_test:
      - {alertname: OttlaClusterDown, eval_time: 9m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="OttlaClusterDown", alertstate="firing"})
        eval_time: 13m
        exp_samples:
          - {value: 1, labels: '{namespace="ns", ottla_dev_cluster="demo", severity="critical"}'}
  - name: a change of leader is not an outage
    interval: 1m
    input_series:
      - series: ottla_partitions_offline{namespace="ns", ottla_dev_cluster="demo", pod="demo-broker-0"}
        values: 0 3 0 0 3x5
    alert_rule_test:
      - {alertname: OttlaPartitionsOffline, eval_time: 1m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="OttlaPartitionsOffline", alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {value: 1, labels: '{namespace="ns", ottla_dev_cluster="demo", severity="critical"}'}
  - name: offline partitions are not counted again as under their minimum
    interval: 1m
    input_series:
      - series: ottla_partitions_under_min_isr{namespace="ns", ottla_dev_cluster="demo", pod="demo-broker-0"}
        values: 2x5 3x5
      - series: ottla_partitions_offline{namespace="ns", ottla_dev_cluster="demo", pod="demo-broker-0"}
        values: 2x11
    alert_rule_test:
      - {alertname: OttlaPartitionsUnderMinIsr, eval_time: 5m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="OttlaPartitionsUnderMinIsr", alertstate="firing"})
        eval_time: 8m
        exp_samples:
          - {value: 1, labels: '{namespace="ns", ottla_dev_cluster="demo", severity="critical"}'}
  - name: a restart is not a broker that is down
    interval: 1m
    input_series:
      - series: ottla_nodes_fenced{namespace="ns", ottla_dev_cluster="demo", pod="demo-broker-0"}
        values: 1x5 0 1x15
    alert_rule_test:
      - {alertname: OttlaBrokerDown, eval_time: 12m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="OttlaBrokerDown", alertstate="firing"})
        eval_time: 18m
        exp_samples:
          - {value: 1, labels: '{namespace="ns", ottla_dev_cluster="demo", severity="warning"}'}
  - name: replicas are late only once every broker is up
    interval: 1m
    input_series:
      - series: ottla_partitions_under_replicated{namespace="ns", ottla_dev_cluster="demo", pod="demo-broker-0"}
        values: 4x80
      - series: ottla_nodes_fenced{namespace="ns", ottla_dev_cluster="demo", pod="demo-broker-0"}
        values: 1x40 0x40
    alert_rule_test:
      - {alertname: OttlaPartitionsUnderReplicated, eval_time: 40m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="OttlaPartitionsUnderReplicated", alertstate="firing"})
        eval_time: 75m
        exp_samples:
          - {value: 1, labels: '{namespace="ns", ottla_dev_cluster="demo", severity="warning"}'}
  - name: replicas are not late while there is no quorum
    interval: 1m
    input_series:
      - series: ottla_partitions_under_replicated{namespace="ns", ottla_dev_cluster="demo", pod="demo-broker-0"}
        values: 4x40
      - series: ottla_quorum_has_leader{namespace="ns", ottla_dev_cluster="demo", pod="demo-broker-0"}
        values: 0x40
    alert_rule_test:
      - {alertname: OttlaPartitionsUnderReplicated, eval_time: 40m, exp_alerts: []}
  - name: only the broker's own errors count as failing writes
    interval: 1m
    input_series:
      - series: ottla_request_errors_total{namespace="ns", ottla_dev_cluster="demo", pod="demo-broker-0", api="Produce", error="InvalidRecord"}
        values: 0+9x20
      - series: ottla_request_errors_total{namespace="ns", ottla_dev_cluster="demo", pod="demo-broker-0", api="Produce", error="KafkaStorageError"}
        values: 0x10 1+1x10
    alert_rule_test:
      - {alertname: OttlaWritesFailing, eval_time: 10m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="OttlaWritesFailing", alertstate="firing"})
        eval_time: 18m
        exp_samples:
          - {value: 1, labels: '{namespace="ns", ottla_dev_cluster="demo", error="KafkaStorageError", severity="critical"}'}
  - name: a stopped consumer falls behind
    interval: 1m
    input_series:
      - series: ottla_consumer_group_lag_seconds{namespace="ns", ottla_dev_cluster="demo", pod="demo-broker-0", group="g", topic="t"}
        values: 0+60x30
    alert_rule_test:
      - {alertname: OttlaConsumerGroupBehind, eval_time: 15m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="OttlaConsumerGroupBehind", alertstate="firing"})
        eval_time: 22m
        exp_samples:
          - {value: 1, labels: '{namespace="ns", ottla_dev_cluster="demo", group="g", topic="t", severity="warning"}'}
  - name: a transaction outlives the longest timeout
    interval: 1m
    input_series:
      - series: ottla_transaction_oldest_open_seconds{namespace="ns", ottla_dev_cluster="demo", pod="demo-broker-0"}
        values: 0+60x30
    alert_rule_test:
      - {alertname: OttlaTransactionStuck, eval_time: 20m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="OttlaTransactionStuck", alertstate="firing"})
        eval_time: 27m
        exp_samples:
          - {value: 1, labels: '{namespace="ns", ottla_dev_cluster="demo", severity="warning"}'}
  - name: a volume is nearly full
    interval: 1m
    input_series:
      - series: ottla_volume_size_bytes{namespace="ns", ottla_dev_cluster="demo", pod="demo-broker-0"}
        values: 100x40
      - series: ottla_volume_free_bytes{namespace="ns", ottla_dev_cluster="demo", pod="demo-broker-0"}
        values: 20x20 9x20
    alert_rule_test:
      - {alertname: OttlaVolumeFillingUp, eval_time: 20m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="OttlaVolumeFillingUp", alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {value: 1, labels: '{namespace="ns", ottla_dev_cluster="demo", pod="demo-broker-0", severity="critical"}'}
  - name: fast growth matters only once most of a volume is used
    interval: 1m
    input_series:
      - series: ottla_volume_size_bytes{namespace="ns", ottla_dev_cluster="demo", pod="demo-broker-0"}
        values: 100x40
      - series: ottla_volume_free_bytes{namespace="ns", ottla_dev_cluster="demo", pod="demo-broker-0"}
        values: 80x20 30x20
      - series: ottla_volume_time_to_full_seconds{namespace="ns", ottla_dev_cluster="demo", pod="demo-broker-0"}
        values: 3600x40
    alert_rule_test:
      - {alertname: OttlaVolumeFillingUp, eval_time: 20m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="OttlaVolumeFillingUp", alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {value: 1, labels: '{namespace="ns", ottla_dev_cluster="demo", pod="demo-broker-0", severity="critical"}'}
  - name: a volume turns read-only
    interval: 1m
    input_series:
      - series: ottla_volume_failing{namespace="ns", ottla_dev_cluster="demo", pod="demo-broker-0"}
        values: 0 1 0x10
      - series: ottla_volume_read_only{namespace="ns", ottla_dev_cluster="demo", pod="demo-broker-0"}
        values: 0x5 1x5
    alert_rule_test:
      - {alertname: OttlaVolumeFailing, eval_time: 3m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="OttlaVolumeFailing", alertstate="firing"})
        eval_time: 9m
        exp_samples:
          - {value: 1, labels: '{namespace="ns", ottla_dev_cluster="demo", pod="demo-broker-0", severity="critical"}'}
  - name: most syncs turn slow
    interval: 1m
    input_series:
      - series: ottla_journal_sync_duration_seconds_bucket{namespace="ns", ottla_dev_cluster="demo", pod="demo-broker-0", le="0.25"}
        values: 0+10x20 200x30
      - series: ottla_journal_sync_duration_seconds_bucket{namespace="ns", ottla_dev_cluster="demo", pod="demo-broker-0", le="1"}
        values: 0+10x51
      - series: ottla_journal_sync_duration_seconds_bucket{namespace="ns", ottla_dev_cluster="demo", pod="demo-broker-0", le="+Inf"}
        values: 0+10x51
    alert_rule_test:
      - {alertname: OttlaVolumeSlow, eval_time: 20m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="OttlaVolumeSlow", alertstate="firing"})
        eval_time: 45m
        exp_samples:
          - {value: 1, labels: '{namespace="ns", ottla_dev_cluster="demo", pod="demo-broker-0", severity="warning"}'}
  - name: damage that is repaired is no alert
    interval: 1m
    input_series:
      - series: ottla_partitions_damaged{namespace="ns", ottla_dev_cluster="demo", pod="demo-broker-0"}
        values: 1x5 0x12 1x20
    alert_rule_test:
      - {alertname: OttlaDataDamaged, eval_time: 16m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="OttlaDataDamaged", alertstate="firing"})
        eval_time: 36m
        exp_samples:
          - {value: 1, labels: '{namespace="ns", ottla_dev_cluster="demo", pod="demo-broker-0", severity="critical"}'}
  - name: backups fail only when every sidecar fails
    interval: 1m
    input_series:
      - series: ottla_backup_failing{namespace="ns", ottla_dev_cluster="demo", pod="a"}
        values: 1x40
      - series: ottla_backup_failing{namespace="ns", ottla_dev_cluster="demo", pod="b"}
        values: 0x20 1x19
    alert_rule_test:
      - {alertname: OttlaBackupFailing, eval_time: 20m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="OttlaBackupFailing", alertstate="firing"})
        eval_time: 38m
        exp_samples:
          - {value: 1, labels: '{namespace="ns", ottla_dev_cluster="demo", severity="warning"}'}
  - name: backups stop
    interval: 1m
    input_series:
      - series: ottla_backup_age_seconds{namespace="ns", ottla_dev_cluster="demo", pod="demo-broker-0"}
        values: 0+60x130
    alert_rule_test:
      - {alertname: OttlaBackupStale, eval_time: 2h, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="OttlaBackupStale", alertstate="firing"})
        eval_time: 130m
        exp_samples:
          - {value: 1, labels: '{namespace="ns", ottla_dev_cluster="demo", severity="warning"}'}
  - name: a certificate has under a week left
    interval: 1m
    input_series:
      - series: ottla_certificate_expiry_timestamp_seconds{namespace="ns", ottla_dev_cluster="demo", pod="demo-broker-0"}
        values: 606000x45
    alert_rule_test:
      - {alertname: OttlaCertificateExpiring, eval_time: 20m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="OttlaCertificateExpiring", alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {value: 1, labels: '{namespace="ns", ottla_dev_cluster="demo", severity="warning"}'}
  - name: the operator fails without ever succeeding
    interval: 1m
    input_series:
      - series: ottla_operator_reconciles_total{namespace="ns", kind="Topic", result="error"}
        values: 0+1x50
      - series: ottla_operator_reconciles_total{namespace="ns", kind="Topic", result="success"}
        values: 0+1x20 20x30
    alert_rule_test:
      - {alertname: OttlaOperatorFailing, eval_time: 25m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="OttlaOperatorFailing", alertstate="firing"})
        eval_time: 45m
        exp_samples:
          - {value: 1, labels: '{namespace="ns", kind="Topic", severity="warning"}'}
  - name: the operator is down once no replica leads, not while one takes over from another
    interval: 1m
    input_series:
      - series: ottla_operator_is_leader{namespace="ns", pod="a"}
        values: 1x9 stale
      - series: ottla_operator_is_leader{namespace="ns", pod="b"}
        values: 0x11 1x20 stale
    alert_rule_test:
      - {alertname: OttlaOperatorDown, eval_time: 40m, exp_alerts: []}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="OttlaOperatorDown", alertstate="firing"})
        eval_time: 50m
        exp_samples:
          - {value: 1, labels: '{namespace="ns", severity="warning"}'}
