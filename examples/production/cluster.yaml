# In place of ../cluster.yaml: reserved CPU and memory, volumes that grow by themselves, and backups.
# First make the bucket, and a Secret with its keys:
#
#   kubectl create secret generic s3 \
#     --from-literal AWS_ACCESS_KEY_ID=... --from-literal AWS_SECRET_ACCESS_KEY=...
apiVersion: ottla.dev/v1alpha1
kind: KafkaCluster
metadata:
  name: demo
spec:
  replicas: 3
  resources:
    requests: {cpu: "1", memory: 1Gi}
    limits: {memory: 2Gi}
  storage:
    size: 100Gi
    maxSize: 500Gi
  config:
    log.retention.hours: 72
  backup:
    url: s3://my-bucket/demo
    region: eu-west-1
    credentialsSecret: s3
