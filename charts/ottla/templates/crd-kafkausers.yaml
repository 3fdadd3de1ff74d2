# Generated from the Rust types: UPDATE_CRDS=1 cargo test --package ottla-crds
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
  name: kafkausers.ottla.dev
spec:
  group: ottla.dev
  names:
    categories:
    - ottla
    kind: KafkaUser
    plural: kafkausers
    shortNames:
    - ku
    singular: kafkauser
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterRef.name
      name: Cluster
      type: string
    - jsonPath: .status.principal
      name: Principal
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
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
        description: A client's identity and rights in a KafkaCluster. A Secret of the same name holds its credentials. Deleting it ends its access.
        properties:
          spec:
            description: The user that is wanted.
            properties:
              acls:
                description: All that it may do. ACLs that it is given by other means are removed.
                items:
                  properties:
                    deny:
                      default: false
                      description: Forbids these operations, whatever another rule allows.
                      type: boolean
                    name:
                      description: 'The resource''s name, or with `pattern: prefix` its start. The literal `*` is every name.'
                      maxLength: 255
                      minLength: 1
                      nullable: true
                      type: string
                    operations:
                      description: Read, Write, Delete and Alter each allow Describe too.
                      items:
                        enum:
                        - All
                        - Read
                        - Write
                        - Create
                        - Delete
                        - Alter
                        - Describe
                        - ClusterAction
                        - DescribeConfigs
                        - AlterConfigs
                        - IdempotentWrite
                        type: string
                      maxItems: 11
                      minItems: 1
                      type: array
                    pattern:
                      default: literal
                      description: How the name is matched.
                      enum:
                      - literal
                      - prefix
                      type: string
                    resource:
                      description: The kind of resource.
                      enum:
                      - topic
                      - group
                      - transactionalId
                      - cluster
                      type: string
                  required:
                  - operations
                  - resource
                  type: object
                  x-kubernetes-validations:
                  - message: every resource but the cluster needs a name, and the cluster takes none
                    rule: has(self.name) != (self.resource == 'cluster')
                maxItems: 1000
                type: array
              authentication:
                default: scram-sha-512
                description: How it proves who it is.
                enum:
                - scram-sha-512
                - tls
                type: string
              clusterRef:
                description: The cluster that the user belongs to.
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
                - message: 'a user can''t move to another cluster: make a new KafkaUser'
                  rule: self == oldSelf
              listener:
                description: The listener that its Secret points to. The default is the first that takes its kind of authentication, and an internal one if there is any.
                maxLength: 15
                nullable: true
                type: string
              passwordSecret:
                description: Takes the password from a Secret in the user's namespace, in place of generating one.
                nullable: true
                properties:
                  key:
                    default: password
                    description: The key within it.
                    maxLength: 253
                    minLength: 1
                    type: string
                  name:
                    description: The name of the Secret.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
              quotas:
                default: {}
                description: Its limits on each broker, which all of its clients share.
                properties:
                  consumerByteRate:
                    description: The bytes a second that it may read.
                    format: int64
                    minimum: 1.0
                    nullable: true
                    type: integer
                  producerByteRate:
                    description: The bytes a second that it may write.
                    format: int64
                    minimum: 1.0
                    nullable: true
                    type: integer
                type: object
            required:
            - clusterRef
            type: object
            x-kubernetes-validations:
            - fieldPath: .passwordSecret
              message: 'a user with a certificate has no password: remove it, or use scram-sha-512'
              rule: '!has(self.passwordSecret) || self.authentication != ''tls'''
          status:
            default:
              observedGeneration: -1
            description: The user as it was last seen.
            nullable: true
            properties:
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
              principal:
                description: The name that ACLs and the brokers' logs know it by, while it has access.
                nullable: true
                type: string
              rotated:
                description: The last value of the annotation ottla.dev/rotate that was fully carried out.
                nullable: true
                type: string
              secretVersion:
                description: The resource version of its Secret when the brokers were last given its password.
                nullable: true
                type: string
            required:
            - observedGeneration
            type: object
        required:
        - spec
        title: KafkaUser
        type: object
        x-kubernetes-validations:
        - message: 'metadata.name goes into a certificate: use at most 63 characters'
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
