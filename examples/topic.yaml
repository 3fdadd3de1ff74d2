apiVersion: ottla.dev/v1alpha1
kind: Topic
metadata:
  name: orders
spec:
  clusterRef:
    name: demo
  partitions: 6
  replicationFactor: 3
  config:
    retention.ms: 604800000
