# In place of ../cluster.yaml, for a network that you trust. Clients in Kubernetes connect to
# demo-bootstrap.NAMESPACE.svc:9092.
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
  listeners:
    # Anyone who can reach this port may do anything.
    - name: plain
      port: 9092
      tls: false
      authentication: none
