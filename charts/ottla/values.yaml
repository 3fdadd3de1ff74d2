image:
  # Where you pushed the image that the Dockerfile builds. New clusters run it too.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One replica leads; the others stand by.
replicas: 1

# The DNS suffix of Services. It goes into the addresses that brokers advertise.
clusterDomain: cluster.local

# A filter such as "debug" or "info,ottla_operator=debug".
logLevel: info
# text or json. For brokers, set OTTLA_LOG_FORMAT in a cluster's podTemplate.env.
logFormat: text

resources:
  requests: {cpu: 20m, memory: 64Mi}
  limits: {memory: 256Mi}

podLabels: {}
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""

monitoring:
  # These two are made only where the Prometheus Operator's CRDs are installed.
  podMonitors: true
  alerts: true
  # Names of alerts to leave out, such as OttlaConsumerGroupBehind.
  disabledAlerts: []
  # Where you serve docs/monitoring.md. Each alert links to its section there.
  runbookUrl: docs/monitoring.md
  # A ConfigMap that Grafana's dashboard sidecar picks up.
  dashboard: true
  # For all of the above, if your Prometheus selects by label: {release: kube-prometheus-stack}.
  labels: {}
