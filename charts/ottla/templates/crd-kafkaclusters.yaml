# Generated from the Rust types: UPDATE_CRDS=1 cargo test --package ottla-crds
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
  name: kafkaclusters.ottla.dev
spec:
  group: ottla.dev
  names:
    categories:
    - ottla
    kind: KafkaCluster
    plural: kafkaclusters
    shortNames:
    - kc
    singular: kafkacluster
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.readyReplicas
      name: Brokers
      type: integer
    - jsonPath: .status.partitions.total
      name: Partitions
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
    - jsonPath: .status.conditions[?(@.type=='BackupHealthy')].reason
      name: Backup
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A cluster of Ottla brokers. Deleting it keeps its volumes.
        properties:
          spec:
            description: The cluster that is wanted.
            properties:
              allowedNamespaces:
                description: The other namespaces whose Topics and KafkaUsers may name this cluster.
                items:
                  properties:
                    maxPartitions:
                      description: The most partitions that one of its topics may have.
                      format: int32
                      minimum: 1.0
                      nullable: true
                      type: integer
                    name:
                      description: The namespace.
                      maxLength: 63
                      minLength: 1
                      type: string
                    topicPrefix:
                      description: What the names of its topics, its users and the resources in their ACLs must start with. Without it, the namespace has no users, and may adopt any topic that no Topic has claimed.
                      nullable: true
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 1000
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              backup:
                description: Continuous backup to an object store. Changing it restarts the brokers, one at a time.
                nullable: true
                properties:
                  credentialsSecret:
                    description: A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. They can change at any time.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                  endpoint:
                    description: The URL of a store other than Amazon's.
                    nullable: true
                    pattern: ^https?://\S+$
                    type: string
                  interval:
                    default: 5m
                    description: The time between restore points, such as 30s, 5m or 1h.
                    pattern: ^[1-9][0-9]{0,3}[smhd]$
                    type: string
                  keep:
                    default: 7d
                    description: How long restore points are kept, such as 7d. The latest always is.
                    pattern: ^[1-9][0-9]{0,3}[smhd]$
                    type: string
                  region:
                    description: The bucket's region. The default is us-east-1.
                    nullable: true
                    pattern: ^[-._A-Za-z0-9]+$
                    type: string
                  url:
                    description: s3://BUCKET/PREFIX. Each cluster needs a prefix of its own.
                    maxLength: 1024
                    pattern: ^s3://[A-Za-z0-9][-._A-Za-z0-9]*(/\S*)?$
                    type: string
                required:
                - credentialsSecret
                - url
                type: object
              certificates:
                default:
                  caLifetimeDays: 3650
                  caOverlapSeconds: 2592000
                  lifetimeDays: 365
                description: The certificates that the operator issues for brokers and users.
                properties:
                  caLifetimeDays:
                    default: 3650
                    description: The life of the CAs.
                    maximum: 36500.0
                    minimum: 1.0
                    type: integer
                  caOverlapSeconds:
                    default: 2592000
                    description: How long a new CA is trusted before it signs, and an old one after. Clients must have read their Secret again within it.
                    maximum: 315360000.0
                    minimum: 5.0
                    type: integer
                  lifetimeDays:
                    default: 365
                    description: The life of the brokers' and the users' certificates.
                    maximum: 3650.0
                    minimum: 1.0
                    type: integer
                type: object
              config:
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                description: Broker settings under Kafka's names. Static ones restart the brokers; the rest apply live.
                type: object
              controllers:
                description: How many nodes vote on metadata. The default is 3, or 1 where fewer than three can vote.
                maximum: 65535.0
                minimum: 0.0
                nullable: true
                type: integer
                x-kubernetes-validations:
                - message: 'must be 1, 3, 5 or 7: an even number of voters survives no more failures'
                  rule: self in [1, 3, 5, 7]
              formatVersion:
                description: Finalizes this format version, once every broker runs a release that reads it. From then on, no older release starts. Unset, an upgraded cluster keeps its format and can be rolled back.
                maximum: 32767.0
                minimum: 1.0
                nullable: true
                type: integer
              hibernate:
                default: false
                description: Stops every pod, and keeps the volumes, addresses and certificates.
                type: boolean
              image:
                description: The brokers' image. The default is the operator's own, as it was when the cluster was created. Changing it upgrades the cluster.
                nullable: true
                pattern: ^\S+$
                type: string
              listeners:
                default:
                - authentication: scram-sha-512
                  name: tls
                  port: 9092
                  tls: true
                  type: internal
                description: The ports that clients connect to.
                items:
                  properties:
                    advertisedHost:
                      description: The host at which clients outside reach a broker. `{pod}` stands for the name of its pod.
                      maxLength: 190
                      nullable: true
                      pattern: ^([-.:a-zA-Z0-9]|\{pod\})+$
                      type: string
                    authentication:
                      default: scram-sha-512
                      description: How clients prove who they are. With `none`, every client may do everything.
                      enum:
                      - scram-sha-512
                      - tls
                      - none
                      type: string
                    bootstrapHost:
                      description: The host at which clients outside reach the bootstrap Service.
                      maxLength: 253
                      nullable: true
                      pattern: ^[-.:a-zA-Z0-9]+$
                      type: string
                    certificateSecret:
                      description: A Secret with tls.crt and tls.key, to serve in place of the operator's certificate.
                      maxLength: 253
                      nullable: true
                      pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                      type: string
                    name:
                      description: The name under which status shows the listener's address.
                      maxLength: 15
                      pattern: ^[a-z]([-a-z0-9]*[a-z0-9])?$
                      type: string
                      x-kubernetes-validations:
                      - message: '''peer'' is the brokers'' own listener: choose another name'
                        rule: self != 'peer'
                    port:
                      description: The port, on the pods and on their Services.
                      maximum: 65535.0
                      minimum: 1024.0
                      type: integer
                      x-kubernetes-validations:
                      - message: '9093, 9644 and 9645 are the pods'' peer and HTTP ports: choose another'
                        rule: self != 9093 && self != 9644 && self != 9645
                    serviceAnnotations:
                      additionalProperties:
                        type: string
                      description: Annotations for its Services. `{pod}` stands for the name of the broker's pod, or of the cluster's bootstrap Service.
                      type: object
                    tls:
                      default: true
                      description: Whether connections are encrypted.
                      type: boolean
                    type:
                      default: internal
                      description: From where clients connect. The kinds for clients outside add a Service for each broker.
                      enum:
                      - internal
                      - nodePort
                      - loadBalancer
                      type: string
                  required:
                  - name
                  - port
                  type: object
                  x-kubernetes-validations:
                  - fieldPath: .tls
                    message: must be true for a listener with certificates
                    rule: self.tls || (self.authentication != 'tls' && !has(self.certificateSecret))
                  - fieldPath: .type
                    message: only nodePort and loadBalancer listeners take hosts and Service annotations
                    rule: self.type != 'internal' || !(has(self.advertisedHost) || has(self.bootstrapHost) || has(self.serviceAnnotations))
                maxItems: 16
                minItems: 1
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
                x-kubernetes-validations:
                - message: each listener needs a port of its own
                  rule: self.all(a, self.exists_one(b, a.port == b.port))
              paused:
                default: false
                description: Stops the operator from changing this cluster and its topics. The brokers keep running.
                type: boolean
              podTemplate:
                description: Additions to the brokers' pods.
                nullable: true
                properties:
                  affinity:
                    description: Affinity, as in a pod. Unless it has a podAntiAffinity, brokers prefer separate nodes.
                    nullable: true
                    properties:
                      nodeAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                preference:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                weight:
                                  format: int32
                                  type: integer
                              required:
                              - preference
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            properties:
                              nodeSelectorTerms:
                                items:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                type: array
                            required:
                            - nodeSelectorTerms
                            type: object
                        type: object
                      podAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  format: int32
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                      podAntiAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  format: int32
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                    type: object
                  annotations:
                    additionalProperties:
                      type: string
                    description: Further annotations on the pods.
                    nullable: true
                    type: object
                  env:
                    description: Further environment variables of the broker, as in a container.
                    items:
                      properties:
                        name:
                          type: string
                        value:
                          type: string
                        valueFrom:
                          properties:
                            configMapKeyRef:
                              properties:
                                key:
                                  type: string
                                name:
                                  type: string
                                optional:
                                  type: boolean
                              required:
                              - key
                              - name
                              type: object
                            fieldRef:
                              properties:
                                apiVersion:
                                  type: string
                                fieldPath:
                                  type: string
                              required:
                              - fieldPath
                              type: object
                            resourceFieldRef:
                              properties:
                                containerName:
                                  type: string
                                divisor:
                                  nullable: true
                                  x-kubernetes-int-or-string: true
                                resource:
                                  type: string
                              required:
                              - resource
                              type: object
                            secretKeyRef:
                              properties:
                                key:
                                  type: string
                                name:
                                  type: string
                                optional:
                                  type: boolean
                              required:
                              - key
                              - name
                              type: object
                          type: object
                      required:
                      - name
                      type: object
                    nullable: true
                    type: array
                  imagePullSecrets:
                    description: Secrets for pulling the image, as in a pod.
                    items:
                      properties:
                        name:
                          type: string
                      required:
                      - name
                      type: object
                    nullable: true
                    type: array
                  labels:
                    additionalProperties:
                      type: string
                    description: Further labels on the pods.
                    nullable: true
                    type: object
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: Labels that a node must have to run a broker.
                    nullable: true
                    type: object
                  priorityClassName:
                    description: The pods' priority class.
                    nullable: true
                    type: string
                  securityContext:
                    description: Replaces the default, which runs as user and group 65532.
                    nullable: true
                    properties:
                      appArmorProfile:
                        properties:
                          localhostProfile:
                            type: string
                          type:
                            type: string
                        required:
                        - type
                        type: object
                      fsGroup:
                        format: int64
                        type: integer
                      fsGroupChangePolicy:
                        type: string
                      runAsGroup:
                        format: int64
                        type: integer
                      runAsNonRoot:
                        type: boolean
                      runAsUser:
                        format: int64
                        type: integer
                      seLinuxChangePolicy:
                        type: string
                      seLinuxOptions:
                        properties:
                          level:
                            type: string
                          role:
                            type: string
                          type:
                            type: string
                          user:
                            type: string
                        type: object
                      seccompProfile:
                        properties:
                          localhostProfile:
                            type: string
                          type:
                            type: string
                        required:
                        - type
                        type: object
                      supplementalGroups:
                        items:
                          format: int64
                          type: integer
                        type: array
                      supplementalGroupsPolicy:
                        type: string
                      sysctls:
                        items:
                          properties:
                            name:
                              type: string
                            value:
                              type: string
                          required:
                          - name
                          - value
                          type: object
                        type: array
                      windowsOptions:
                        properties:
                          gmsaCredentialSpec:
                            type: string
                          gmsaCredentialSpecName:
                            type: string
                          hostProcess:
                            type: boolean
                          runAsUserName:
                            type: string
                        type: object
                    type: object
                  tolerations:
                    description: Tolerations, as in a pod.
                    items:
                      properties:
                        effect:
                          type: string
                        key:
                          type: string
                        operator:
                          type: string
                        tolerationSeconds:
                          format: int64
                          type: integer
                        value:
                          type: string
                      type: object
                    nullable: true
                    type: array
                  topologySpreadConstraints:
                    description: Replaces the default, which prefers an even spread over racks.
                    items:
                      properties:
                        labelSelector:
                          properties:
                            matchExpressions:
                              items:
                                properties:
                                  key:
                                    type: string
                                  operator:
                                    type: string
                                  values:
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              type: object
                          type: object
                        matchLabelKeys:
                          items:
                            type: string
                          type: array
                        maxSkew:
                          format: int32
                          type: integer
                        minDomains:
                          format: int32
                          type: integer
                        nodeAffinityPolicy:
                          type: string
                        nodeTaintsPolicy:
                          type: string
                        topologyKey:
                          type: string
                        whenUnsatisfiable:
                          type: string
                      required:
                      - maxSkew
                      - topologyKey
                      - whenUnsatisfiable
                      type: object
                    nullable: true
                    type: array
                type: object
              pools:
                description: Further groups of nodes, each a StatefulSet. A pool that is taken out is emptied first.
                items:
                  properties:
                    name:
                      description: The pool's StatefulSet is named after the cluster and this.
                      maxLength: 15
                      pattern: ^[a-z]([-a-z0-9]*[a-z0-9])?$
                      type: string
                      x-kubernetes-validations:
                      - message: '''broker'' is the main pool, whose size is spec.replicas: choose another name'
                        rule: self != 'broker'
                    podTemplate:
                      description: Replaces spec.podTemplate for this pool.
                      nullable: true
                      properties:
                        affinity:
                          description: Affinity, as in a pod. Unless it has a podAntiAffinity, brokers prefer separate nodes.
                          nullable: true
                          properties:
                            nodeAffinity:
                              properties:
                                preferredDuringSchedulingIgnoredDuringExecution:
                                  items:
                                    properties:
                                      preference:
                                        properties:
                                          matchExpressions:
                                            items:
                                              properties:
                                                key:
                                                  type: string
                                                operator:
                                                  type: string
                                                values:
                                                  items:
                                                    type: string
                                                  type: array
                                              required:
                                              - key
                                              - operator
                                              type: object
                                            type: array
                                          matchFields:
                                            items:
                                              properties:
                                                key:
                                                  type: string
                                                operator:
                                                  type: string
                                                values:
                                                  items:
                                                    type: string
                                                  type: array
                                              required:
                                              - key
                                              - operator
                                              type: object
                                            type: array
                                        type: object
                                      weight:
                                        format: int32
                                        type: integer
                                    required:
                                    - preference
                                    - weight
                                    type: object
                                  type: array
                                requiredDuringSchedulingIgnoredDuringExecution:
                                  properties:
                                    nodeSelectorTerms:
                                      items:
                                        properties:
                                          matchExpressions:
                                            items:
                                              properties:
                                                key:
                                                  type: string
                                                operator:
                                                  type: string
                                                values:
                                                  items:
                                                    type: string
                                                  type: array
                                              required:
                                              - key
                                              - operator
                                              type: object
                                            type: array
                                          matchFields:
                                            items:
                                              properties:
                                                key:
                                                  type: string
                                                operator:
                                                  type: string
                                                values:
                                                  items:
                                                    type: string
                                                  type: array
                                              required:
                                              - key
                                              - operator
                                              type: object
                                            type: array
                                        type: object
                                      type: array
                                  required:
                                  - nodeSelectorTerms
                                  type: object
                              type: object
                            podAffinity:
                              properties:
                                preferredDuringSchedulingIgnoredDuringExecution:
                                  items:
                                    properties:
                                      podAffinityTerm:
                                        properties:
                                          labelSelector:
                                            properties:
                                              matchExpressions:
                                                items:
                                                  properties:
                                                    key:
                                                      type: string
                                                    operator:
                                                      type: string
                                                    values:
                                                      items:
                                                        type: string
                                                      type: array
                                                  required:
                                                  - key
                                                  - operator
                                                  type: object
                                                type: array
                                              matchLabels:
                                                additionalProperties:
                                                  type: string
                                                type: object
                                            type: object
                                          matchLabelKeys:
                                            items:
                                              type: string
                                            type: array
                                          mismatchLabelKeys:
                                            items:
                                              type: string
                                            type: array
                                          namespaceSelector:
                                            properties:
                                              matchExpressions:
                                                items:
                                                  properties:
                                                    key:
                                                      type: string
                                                    operator:
                                                      type: string
                                                    values:
                                                      items:
                                                        type: string
                                                      type: array
                                                  required:
                                                  - key
                                                  - operator
                                                  type: object
                                                type: array
                                              matchLabels:
                                                additionalProperties:
                                                  type: string
                                                type: object
                                            type: object
                                          namespaces:
                                            items:
                                              type: string
                                            type: array
                                          topologyKey:
                                            type: string
                                        required:
                                        - topologyKey
                                        type: object
                                      weight:
                                        format: int32
                                        type: integer
                                    required:
                                    - podAffinityTerm
                                    - weight
                                    type: object
                                  type: array
                                requiredDuringSchedulingIgnoredDuringExecution:
                                  items:
                                    properties:
                                      labelSelector:
                                        properties:
                                          matchExpressions:
                                            items:
                                              properties:
                                                key:
                                                  type: string
                                                operator:
                                                  type: string
                                                values:
                                                  items:
                                                    type: string
                                                  type: array
                                              required:
                                              - key
                                              - operator
                                              type: object
                                            type: array
                                          matchLabels:
                                            additionalProperties:
                                              type: string
                                            type: object
                                        type: object
                                      matchLabelKeys:
                                        items:
                                          type: string
                                        type: array
                                      mismatchLabelKeys:
                                        items:
                                          type: string
                                        type: array
                                      namespaceSelector:
                                        properties:
                                          matchExpressions:
                                            items:
                                              properties:
                                                key:
                                                  type: string
                                                operator:
                                                  type: string
                                                values:
                                                  items:
                                                    type: string
                                                  type: array
                                              required:
                                              - key
                                              - operator
                                              type: object
                                            type: array
                                          matchLabels:
                                            additionalProperties:
                                              type: string
                                            type: object
                                        type: object
                                      namespaces:
                                        items:
                                          type: string
                                        type: array
                                      topologyKey:
                                        type: string
                                    required:
                                    - topologyKey
                                    type: object
                                  type: array
                              type: object
                            podAntiAffinity:
                              properties:
                                preferredDuringSchedulingIgnoredDuringExecution:
                                  items:
                                    properties:
                                      podAffinityTerm:
                                        properties:
                                          labelSelector:
                                            properties:
                                              matchExpressions:
                                                items:
                                                  properties:
                                                    key:
                                                      type: string
                                                    operator:
                                                      type: string
                                                    values:
                                                      items:
                                                        type: string
                                                      type: array
                                                  required:
                                                  - key
                                                  - operator
                                                  type: object
                                                type: array
                                              matchLabels:
                                                additionalProperties:
                                                  type: string
                                                type: object
                                            type: object
                                          matchLabelKeys:
                                            items:
                                              type: string
                                            type: array
                                          mismatchLabelKeys:
                                            items:
                                              type: string
                                            type: array
                                          namespaceSelector:
                                            properties:
                                              matchExpressions:
                                                items:
                                                  properties:
                                                    key:
                                                      type: string
                                                    operator:
                                                      type: string
                                                    values:
                                                      items:
                                                        type: string
                                                      type: array
                                                  required:
                                                  - key
                                                  - operator
                                                  type: object
                                                type: array
                                              matchLabels:
                                                additionalProperties:
                                                  type: string
                                                type: object
                                            type: object
                                          namespaces:
                                            items:
                                              type: string
                                            type: array
                                          topologyKey:
                                            type: string
                                        required:
                                        - topologyKey
                                        type: object
                                      weight:
                                        format: int32
                                        type: integer
                                    required:
                                    - podAffinityTerm
                                    - weight
                                    type: object
                                  type: array
                                requiredDuringSchedulingIgnoredDuringExecution:
                                  items:
                                    properties:
                                      labelSelector:
                                        properties:
                                          matchExpressions:
                                            items:
                                              properties:
                                                key:
                                                  type: string
                                                operator:
                                                  type: string
                                                values:
                                                  items:
                                                    type: string
                                                  type: array
                                              required:
                                              - key
                                              - operator
                                              type: object
                                            type: array
                                          matchLabels:
                                            additionalProperties:
                                              type: string
                                            type: object
                                        type: object
                                      matchLabelKeys:
                                        items:
                                          type: string
                                        type: array
                                      mismatchLabelKeys:
                                        items:
                                          type: string
                                        type: array
                                      namespaceSelector:
                                        properties:
                                          matchExpressions:
                                            items:
                                              properties:
                                                key:
                                                  type: string
                                                operator:
                                                  type: string
                                                values:
                                                  items:
                                                    type: string
                                                  type: array
                                              required:
                                              - key
                                              - operator
                                              type: object
                                            type: array
                                          matchLabels:
                                            additionalProperties:
                                              type: string
                                            type: object
                                        type: object
                                      namespaces:
                                        items:
                                          type: string
                                        type: array
                                      topologyKey:
                                        type: string
                                    required:
                                    - topologyKey
                                    type: object
                                  type: array
                              type: object
                          type: object
                        annotations:
                          additionalProperties:
                            type: string
                          description: Further annotations on the pods.
                          nullable: true
                          type: object
                        env:
                          description: Further environment variables of the broker, as in a container.
                          items:
                            properties:
                              name:
                                type: string
                              value:
                                type: string
                              valueFrom:
                                properties:
                                  configMapKeyRef:
                                    properties:
                                      key:
                                        type: string
                                      name:
                                        type: string
                                      optional:
                                        type: boolean
                                    required:
                                    - key
                                    - name
                                    type: object
                                  fieldRef:
                                    properties:
                                      apiVersion:
                                        type: string
                                      fieldPath:
                                        type: string
                                    required:
                                    - fieldPath
                                    type: object
                                  resourceFieldRef:
                                    properties:
                                      containerName:
                                        type: string
                                      divisor:
                                        nullable: true
                                        x-kubernetes-int-or-string: true
                                      resource:
                                        type: string
                                    required:
                                    - resource
                                    type: object
                                  secretKeyRef:
                                    properties:
                                      key:
                                        type: string
                                      name:
                                        type: string
                                      optional:
                                        type: boolean
                                    required:
                                    - key
                                    - name
                                    type: object
                                type: object
                            required:
                            - name
                            type: object
                          nullable: true
                          type: array
                        imagePullSecrets:
                          description: Secrets for pulling the image, as in a pod.
                          items:
                            properties:
                              name:
                                type: string
                            required:
                            - name
                            type: object
                          nullable: true
                          type: array
                        labels:
                          additionalProperties:
                            type: string
                          description: Further labels on the pods.
                          nullable: true
                          type: object
                        nodeSelector:
                          additionalProperties:
                            type: string
                          description: Labels that a node must have to run a broker.
                          nullable: true
                          type: object
                        priorityClassName:
                          description: The pods' priority class.
                          nullable: true
                          type: string
                        securityContext:
                          description: Replaces the default, which runs as user and group 65532.
                          nullable: true
                          properties:
                            appArmorProfile:
                              properties:
                                localhostProfile:
                                  type: string
                                type:
                                  type: string
                              required:
                              - type
                              type: object
                            fsGroup:
                              format: int64
                              type: integer
                            fsGroupChangePolicy:
                              type: string
                            runAsGroup:
                              format: int64
                              type: integer
                            runAsNonRoot:
                              type: boolean
                            runAsUser:
                              format: int64
                              type: integer
                            seLinuxChangePolicy:
                              type: string
                            seLinuxOptions:
                              properties:
                                level:
                                  type: string
                                role:
                                  type: string
                                type:
                                  type: string
                                user:
                                  type: string
                              type: object
                            seccompProfile:
                              properties:
                                localhostProfile:
                                  type: string
                                type:
                                  type: string
                              required:
                              - type
                              type: object
                            supplementalGroups:
                              items:
                                format: int64
                                type: integer
                              type: array
                            supplementalGroupsPolicy:
                              type: string
                            sysctls:
                              items:
                                properties:
                                  name:
                                    type: string
                                  value:
                                    type: string
                                required:
                                - name
                                - value
                                type: object
                              type: array
                            windowsOptions:
                              properties:
                                gmsaCredentialSpec:
                                  type: string
                                gmsaCredentialSpecName:
                                  type: string
                                hostProcess:
                                  type: boolean
                                runAsUserName:
                                  type: string
                              type: object
                          type: object
                        tolerations:
                          description: Tolerations, as in a pod.
                          items:
                            properties:
                              effect:
                                type: string
                              key:
                                type: string
                              operator:
                                type: string
                              tolerationSeconds:
                                format: int64
                                type: integer
                              value:
                                type: string
                            type: object
                          nullable: true
                          type: array
                        topologySpreadConstraints:
                          description: Replaces the default, which prefers an even spread over racks.
                          items:
                            properties:
                              labelSelector:
                                properties:
                                  matchExpressions:
                                    items:
                                      properties:
                                        key:
                                          type: string
                                        operator:
                                          type: string
                                        values:
                                          items:
                                            type: string
                                          type: array
                                      required:
                                      - key
                                      - operator
                                      type: object
                                    type: array
                                  matchLabels:
                                    additionalProperties:
                                      type: string
                                    type: object
                                type: object
                              matchLabelKeys:
                                items:
                                  type: string
                                type: array
                              maxSkew:
                                format: int32
                                type: integer
                              minDomains:
                                format: int32
                                type: integer
                              nodeAffinityPolicy:
                                type: string
                              nodeTaintsPolicy:
                                type: string
                              topologyKey:
                                type: string
                              whenUnsatisfiable:
                                type: string
                            required:
                            - maxSkew
                            - topologyKey
                            - whenUnsatisfiable
                            type: object
                          nullable: true
                          type: array
                      type: object
                    replicas:
                      description: Nodes in the pool.
                      maximum: 200.0
                      minimum: 0.0
                      type: integer
                    resources:
                      description: Replaces spec.resources for this pool.
                      nullable: true
                      properties:
                        claims:
                          items:
                            properties:
                              name:
                                type: string
                              request:
                                type: string
                            required:
                            - name
                            type: object
                          type: array
                        limits:
                          additionalProperties:
                            x-kubernetes-int-or-string: true
                          type: object
                        requests:
                          additionalProperties:
                            x-kubernetes-int-or-string: true
                          type: object
                      type: object
                    roles:
                      default:
                      - broker
                      - controller
                      description: A `broker` holds partitions, and a `controller` may vote. Nodes that are only controllers are the first choice as voters.
                      items:
                        enum:
                        - broker
                        - controller
                        type: string
                      maxItems: 2
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: set
                    storage:
                      description: Replaces spec.storage for this pool.
                      nullable: true
                      properties:
                        maxSize:
                          description: Lets a volume that fills up grow unasked, up to this size.
                          maxLength: 32
                          nullable: true
                          x-kubernetes-int-or-string: true
                          x-kubernetes-validations:
                          - message: must be a quantity of at least 256Mi, such as 10Gi
                            rule: isQuantity(string(self)) && !quantity(string(self)).isLessThan(quantity('256Mi'))
                        size:
                          default: 10Gi
                          description: The least size of each volume. Raising it grows the volumes; nothing shrinks them.
                          maxLength: 32
                          nullable: true
                          x-kubernetes-int-or-string: true
                          x-kubernetes-validations:
                          - message: must be a quantity of at least 256Mi, such as 10Gi
                            rule: isQuantity(string(self)) && !quantity(string(self)).isLessThan(quantity('256Mi'))
                        storageClassName:
                          description: The volumes' class, if not the default one. To change it, move to a new pool.
                          nullable: true
                          type: string
                      type: object
                  required:
                  - name
                  - replicas
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              rack:
                default:
                  topologyKey: topology.kubernetes.io/zone
                description: Where a broker's rack comes from. A partition's replicas are spread over racks.
                properties:
                  topologyKey:
                    description: The node label whose value is the rack. A broker on a node without it has no rack.
                    maxLength: 317
                    minLength: 1
                    type: string
                required:
                - topologyKey
                type: object
              replicas:
                default: 3
                description: Brokers in the main pool. New ones get their share of the partitions; those that leave are emptied first.
                maximum: 200.0
                minimum: 0.0
                type: integer
              resources:
                description: Each broker's CPU and memory, as in a container. Unset, it requests 100m and 128Mi.
                nullable: true
                properties:
                  claims:
                    items:
                      properties:
                        name:
                          type: string
                        request:
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  limits:
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                    type: object
                  requests:
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                    type: object
                type: object
              restoreFrom:
                description: Fills a new cluster from another's backup before it is Ready. A cluster that finds volumes of an earlier life keeps those instead.
                nullable: true
                properties:
                  credentialsSecret:
                    description: A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. They can change at any time.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                  endpoint:
                    description: The URL of a store other than Amazon's.
                    nullable: true
                    pattern: ^https?://\S+$
                    type: string
                  maxReplicationFactor:
                    description: Give no topic more replicas than this, to fit a smaller cluster.
                    maximum: 32767.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  point:
                    description: Take the latest point at or before this UTC time, such as 2027-01-02T10:00:00Z.
                    nullable: true
                    pattern: ^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z$
                    type: string
                  region:
                    description: The bucket's region. The default is us-east-1.
                    nullable: true
                    pattern: ^[-._A-Za-z0-9]+$
                    type: string
                  url:
                    description: s3://BUCKET/PREFIX. Each cluster needs a prefix of its own.
                    maxLength: 1024
                    pattern: ^s3://[A-Za-z0-9][-._A-Za-z0-9]*(/\S*)?$
                    type: string
                required:
                - credentialsSecret
                - url
                type: object
              stoppedPods:
                description: Pods, by name, whose brokers are to stay stopped. Each stops when that is safe, keeps its replicas and its vote, and leaves its volume free for another pod to mount.
                items:
                  type: string
                maxItems: 200
                type: array
                x-kubernetes-list-type: set
              storage:
                default:
                  size: 10Gi
                description: Each broker's volume.
                properties:
                  maxSize:
                    description: Lets a volume that fills up grow unasked, up to this size.
                    maxLength: 32
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a quantity of at least 256Mi, such as 10Gi
                      rule: isQuantity(string(self)) && !quantity(string(self)).isLessThan(quantity('256Mi'))
                  size:
                    default: 10Gi
                    description: The least size of each volume. Raising it grows the volumes; nothing shrinks them.
                    maxLength: 32
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a quantity of at least 256Mi, such as 10Gi
                      rule: isQuantity(string(self)) && !quantity(string(self)).isLessThan(quantity('256Mi'))
                  storageClassName:
                    description: The volumes' class, if not the default one. To change it, move to a new pool.
                    nullable: true
                    type: string
                type: object
              upgradeTimeoutSeconds:
                default: 600
                description: How long the first broker of an upgrade may take to join the cluster before it is put back. The time that it then needs to catch up does not count.
                maximum: 604800.0
                minimum: 10.0
                type: integer
            type: object
            x-kubernetes-validations:
            - fieldPath: .replicas
              message: must be at least 1, unless a pool has brokers
              rule: self.replicas > 0 || (has(self.pools) && self.pools.exists(p, p.replicas > 0))
            - fieldPath: .restoreFrom
              message: 'only a new cluster can be restored: create another KafkaCluster'
              rule: '!has(self.restoreFrom) || has(oldSelf.restoreFrom)'
          status:
            default:
              observedGeneration: -1
            description: The cluster as it was last seen.
            nullable: true
            properties:
              backup:
                description: Present if the spec asks for backups.
                nullable: true
                properties:
                  lastCompleted:
                    description: When the latest restore point was cut, in RFC 3339.
                    nullable: true
                    type: string
                type: object
              ca:
                description: The CAs that sign the brokers' and users' certificates.
                nullable: true
                properties:
                  expires:
                    description: When the one that signs expires, as RFC 3339.
                    type: string
                  signing:
                    description: The generation that signs new certificates.
                    format: int32
                    type: integer
                  trusted:
                    description: The generations in ca.crt. There are two during a rotation.
                    items:
                      format: int32
                      type: integer
                    type: array
                required:
                - expires
                - signing
                - trusted
                type: object
              clusterId:
                description: The cluster's id, once it has formed.
                nullable: true
                type: string
              conditions:
                description: '`Ready`: the spec is fully carried out. `Reconciling`: work is under way, or waits for what the message names. `Stalled`: nothing more will happen until someone acts. `StorageHealthy` and `BackupHealthy` report on the volumes and the backups.'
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
              corruptBatches:
                additionalProperties:
                  format: int64
                  type: integer
                description: How often each pod's broker has found damage since it started, repaired or not.
                type: object
              format:
                description: The cluster's format version.
                nullable: true
                properties:
                  available:
                    description: The newest that every broker reads, to which spec.formatVersion can be raised.
                    minimum: 0.0
                    type: integer
                  current:
                    description: The version in use. Any release that reads it can be run.
                    minimum: 0.0
                    type: integer
                required:
                - available
                - current
                type: object
              image:
                description: The image that the brokers ran when the cluster was last Ready.
                nullable: true
                type: string
              listeners:
                description: Where clients connect.
                items:
                  properties:
                    bootstrap:
                      description: The value for a client's bootstrap.servers.
                      type: string
                    name:
                      description: The listener's name in the spec.
                      type: string
                  required:
                  - bootstrap
                  - name
                  type: object
                type: array
              observedGeneration:
                description: The generation of the spec that this status is about.
                format: int64
                type: integer
              partitions:
                description: The health of all partitions. Absent while the quorum does not answer.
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
              quorum:
                description: The metadata quorum. Absent while it does not answer.
                nullable: true
                properties:
                  leader:
                    description: The node id of the active controller.
                    format: int32
                    type: integer
                  voters:
                    description: The node ids that vote.
                    items:
                      format: int32
                      type: integer
                    type: array
                required:
                - leader
                - voters
                type: object
              readyReplicas:
                description: Pods, of all pools, that have joined and caught up.
                format: int32
                nullable: true
                type: integer
              replicas:
                description: Pods in the main pool.
                format: int32
                nullable: true
                type: integer
              restarted:
                description: The last value of the annotation ottla.dev/restart that was fully carried out.
                nullable: true
                type: string
            required:
            - observedGeneration
            type: object
        required:
        - spec
        title: KafkaCluster
        type: object
        x-kubernetes-validations:
        - message: 'metadata.name goes into the names of Services: use at most 36 lower-case letters, digits and hyphens, and start with a letter'
          rule: self.metadata.name.matches('^[a-z]([-a-z0-9]{0,34}[a-z0-9])?$')
    served: true
    storage: true
    subresources:
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
