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
