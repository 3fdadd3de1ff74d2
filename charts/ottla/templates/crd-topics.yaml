# Generated from the Rust types: UPDATE_CRDS=1 cargo test --package ottla-crds
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
  name: topics.ottla.dev
spec:
  group: ottla.dev
  names:
    categories:
    - ottla
    kind: Topic
    plural: topics
    singular: topic
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterRef.name
      name: Cluster
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.partitions.total
      name: Partitions
      type: integer
    - jsonPath: .status.replicationFactor
      name: Replicas
      type: integer
    - jsonPath: .status.partitions.underReplicated
      name: Under-replicated
      type: integer
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: State
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=='Ready')].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A topic in a KafkaCluster. A topic that exists already is adopted.
        properties:
          spec:
            description: The topic that is wanted.
            properties:
              clusterRef:
                description: The cluster that holds the topic.
                properties:
                  name:
                    description: The name of the KafkaCluster.
                    maxLength: 253
                    minLength: 1
                    type: string
                  namespace:
                    description: Its namespace, if it is not the Topic's. The cluster must list the Topic's namespace in spec.allowedNamespaces.
                    maxLength: 63
                    minLength: 1
                    nullable: true
                    type: string
                required:
                - name
                type: object
                x-kubernetes-validations:
                - message: 'a topic can''t move to another cluster: make a new Topic'
                  rule: self == oldSelf
              config:
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                description: Topic settings under Kafka's names. Changes that are made by other means are undone.
                type: object
              deletionPolicy:
                default: Retain
                description: Whether deleting this resource deletes the topic and its records.
                enum:
                - Retain
                - Delete
                type: string
              partitions:
                description: The number of partitions, which never falls. Without it, a new topic gets the cluster's num.partitions, and an existing one keeps what it has.
                format: int32
                minimum: 1.0
                nullable: true
                type: integer
                x-kubernetes-validations:
                - message: 'can''t fall: to take back a number that was refused, remove the field first'
                  rule: self >= oldSelf
              replicationFactor:
                description: Copies of each partition. Changing it adds or removes copies. Without it, a new topic gets the cluster's default, and an existing one keeps what it has.
                maximum: 32767.0
                minimum: 1.0
                nullable: true
                type: integer
              topicName:
                description: The name that clients use, if it is not metadata.name. It can't be changed.
                maxLength: 249
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: may hold only ASCII letters, digits, '.', '_' and '-', and not be '.' or '..'
                  rule: self.matches('^[-._a-zA-Z0-9]+$') && self != '.' && self != '..'
            required:
            - clusterRef
            type: object
          status:
            default:
              observedGeneration: -1
            description: The topic as it was last seen.
            nullable: true
            properties:
              adoptedConfig:
                description: Settings that the topic had when it was adopted and that spec.config has never named. They are left as they are.
                items:
                  type: string
                type: array
              conditions:
                description: '`Ready`: the spec is fully carried out. `Reconciling`: work is under way, or waits for what the message names. `Stalled`: nothing more will happen until someone acts.'
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                description: The generation of the spec that this status is about.
                format: int64
                type: integer
              partitions:
                description: The health of the topic's partitions.
                nullable: true
                properties:
                  moving:
                    description: Those whose replicas are being moved.
                    format: int32
                    type: integer
                  offline:
                    description: Those without a leader.
                    format: int32
                    type: integer
                  total:
                    description: All partitions.
                    format: int32
                    type: integer
                  underMinIsr:
                    description: Those with too few in-sync replicas to take writes with acks=all.
                    format: int32
                    type: integer
                  underReplicated:
                    description: Those with a replica that is not in sync.
                    format: int32
                    type: integer
                required:
                - moving
                - offline
                - total
                - underMinIsr
                - underReplicated
                type: object
              replicationFactor:
                description: The fewest copies that any partition is assigned.
                maximum: 32767.0
                minimum: -32768.0
                nullable: true
                type: integer
              topicId:
                description: The id of the topic that this resource manages. No other topic is ever deleted for it.
                nullable: true
                type: string
            required:
            - observedGeneration
            type: object
        required:
        - spec
        title: Topic
        type: object
        x-kubernetes-validations:
        - fieldPath: .spec.topicName
          message: 'a topic can''t be renamed: make a new Topic'
          rule: '(has(self.spec.topicName) ? self.spec.topicName : self.metadata.name) == (has(oldSelf.spec.topicName) ? oldSelf.spec.topicName : oldSelf.metadata.name)'
    served: true
    storage: true
    subresources:
      status: {}
