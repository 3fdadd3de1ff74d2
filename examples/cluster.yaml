# Three brokers, spread over nodes and zones, with TLS and SCRAM on port 9092. A client gets in as
# a KafkaUser: see user.yaml.
apiVersion: ottla.dev/v1alpha1
kind: KafkaCluster
metadata:
  name: demo
spec:
  replicas: 3
  storage:
    size: 10Gi
  config:
    log.retention.hours: 72
