# A Prometheus rule file. The chart wraps it in a PrometheusRule; it also loads as it is.
# Series of brokers and sidecars need the labels namespace, ottla_dev_cluster and pod.
groups:
  - name: ottla.availability
    rules:
      - alert: OttlaClusterDown
        expr: max by (namespace, ottla_dev_cluster) (ottla_quorum_has_leader or 0 * up{ottla_dev_cluster!=""}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Cluster {{ $labels.ottla_dev_cluster }} has no active controller.
          runbook_url: docs/monitoring.md#ottlaclusterdown
      - alert: OttlaPartitionsOffline
        expr: sum by (namespace, ottla_dev_cluster) (ottla_partitions_offline) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Partitions of {{ $labels.ottla_dev_cluster }} that can't be read or written: {{ $value }}."
          runbook_url: docs/monitoring.md#ottlapartitionsoffline
      - alert: OttlaPartitionsUnderMinIsr
        expr: sum by (namespace, ottla_dev_cluster) (ottla_partitions_under_min_isr - ottla_partitions_offline) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Partitions of {{ $labels.ottla_dev_cluster }} that refuse acks=all writes: {{ $value }}."
          runbook_url: docs/monitoring.md#ottlapartitionsunderminisr
      - alert: OttlaBrokerDown
        expr: sum by (namespace, ottla_dev_cluster) (ottla_nodes_fenced) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Nodes of {{ $labels.ottla_dev_cluster }} that are down: {{ $value }}."
          runbook_url: docs/monitoring.md#ottlabrokerdown
      - alert: OttlaPartitionsUnderReplicated
        # A broker that is down or a lost quorum explains it, and has an alert of its own.
        expr: |-
          sum by (namespace, ottla_dev_cluster) (ottla_partitions_under_replicated) > 0
          unless sum by (namespace, ottla_dev_cluster) (ottla_nodes_fenced) > 0
          unless max by (namespace, ottla_dev_cluster) (ottla_quorum_has_leader) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Partitions of {{ $labels.ottla_dev_cluster }} with a replica that doesn't catch up: {{ $value }}."
          runbook_url: docs/monitoring.md#ottlapartitionsunderreplicated

  - name: ottla.clients
    rules:
      - alert: OttlaWritesFailing
        expr: |-
          sum by (namespace, ottla_dev_cluster, error) (
            rate(ottla_request_errors_total{api="Produce", error=~"KafkaStorageError|RequestTimedOut"}[2m])
          ) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Writes to {{ $labels.ottla_dev_cluster }} keep failing with {{ $labels.error }}.
          runbook_url: docs/monitoring.md#ottlawritesfailing
      - alert: OttlaConsumerGroupBehind
        expr: max by (namespace, ottla_dev_cluster, group, topic) (ottla_consumer_group_lag_seconds) > 15 * 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Group {{ $labels.group }} is {{ $value | humanizeDuration }} behind on {{ $labels.topic }}.
          runbook_url: docs/monitoring.md#ottlaconsumergroupbehind
      - alert: OttlaTransactionStuck
        expr: max by (namespace, ottla_dev_cluster) (ottla_transaction_oldest_open_seconds) > 20 * 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A transaction in {{ $labels.ottla_dev_cluster }} has been open for {{ $value | humanizeDuration }}.
          runbook_url: docs/monitoring.md#ottlatransactionstuck

  - name: ottla.storage
    rules:
      - alert: OttlaVolumeFillingUp
        expr: |-
          ottla_volume_free_bytes / ottla_volume_size_bytes < 0.1
          or (ottla_volume_free_bytes / ottla_volume_size_bytes < 0.4 and ottla_volume_time_to_full_seconds < 6 * 3600)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The volume of {{ $labels.pod }} has {{ $value | humanizePercentage }} left.
          runbook_url: docs/monitoring.md#ottlavolumefillingup
      - alert: OttlaVolumeFailing
        expr: ottla_volume_failing == 1 or ottla_volume_read_only == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The volume of {{ $labels.pod }} can't be written.
          runbook_url: docs/monitoring.md#ottlavolumefailing
      - alert: OttlaVolumeSlow
        expr: histogram_quantile(0.5, rate(ottla_journal_sync_duration_seconds_bucket[5m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Half of the syncs on {{ $labels.pod }} take over {{ $value | humanizeDuration }}.
          runbook_url: docs/monitoring.md#ottlavolumeslow
      - alert: OttlaDataDamaged
        expr: ottla_partitions_damaged > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "Damaged replicas on {{ $labels.pod }} that have not been repaired: {{ $value }}."
          runbook_url: docs/monitoring.md#ottladatadamaged
      - alert: OttlaBackupFailing
        # Any one sidecar is enough to make points.
        expr: min by (namespace, ottla_dev_cluster) (ottla_backup_failing) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Every attempt to back up {{ $labels.ottla_dev_cluster }} fails.
          runbook_url: docs/monitoring.md#ottlabackupfailing
      - alert: OttlaBackupStale
        expr: min by (namespace, ottla_dev_cluster) (ottla_backup_age_seconds) > 120 * 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The last backup of {{ $labels.ottla_dev_cluster }} is {{ $value | humanizeDuration }} old.
          runbook_url: docs/monitoring.md#ottlabackupstale

  - name: ottla.operator
    rules:
      - alert: OttlaCertificateExpiring
        expr: min by (namespace, ottla_dev_cluster) (ottla_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A certificate of {{ $labels.ottla_dev_cluster }} expires in {{ $value | humanizeDuration }}.
          runbook_url: docs/monitoring.md#ottlacertificateexpiring
      - alert: OttlaOperatorDown
        # Where no operator has led in the last day, none is expected.
        expr: |-
          max by (namespace) (max_over_time(ottla_operator_is_leader[1d]))
          unless max by (namespace) (ottla_operator_is_leader) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No operator is at work in {{ $labels.namespace }}, so certificates are not renewed.
          runbook_url: docs/monitoring.md#ottlaoperatordown
      - alert: OttlaOperatorFailing
        expr: |-
          sum by (namespace, kind) (increase(ottla_operator_reconciles_total{result="error"}[10m])) > 0
          unless sum by (namespace, kind) (increase(ottla_operator_reconciles_total{result="success"}[10m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Every pass of the operator over {{ $labels.kind }} resources fails.
          runbook_url: docs/monitoring.md#ottlaoperatorfailing
