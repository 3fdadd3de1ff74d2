# The Secret "shop" gets its password, the CA, the address and a client.properties.
apiVersion: ottla.dev/v1alpha1
kind: KafkaUser
metadata:
  name: shop
spec:
  clusterRef:
    name: demo
  acls:
    - {resource: topic, name: orders, operations: [Read, Write]}
    - {resource: group, name: shop-, pattern: prefix, operations: [Read]}
