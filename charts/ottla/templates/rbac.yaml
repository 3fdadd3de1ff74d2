apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "ottla.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "ottla.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "ottla.name" . }}
  labels: {{- include "ottla.labels" . | nindent 4 }}
rules:
  - apiGroups: [ottla.dev]
    resources: [kafkaclusters]
    verbs: [get, list, watch]
  # The patch is for finalizers: of `deletionPolicy: Delete`, and to end a user's access.
  - apiGroups: [ottla.dev]
    resources: [kafkausers, topics]
    verbs: [list, watch, patch]
  - apiGroups: [ottla.dev]
    resources: [kafkaclusters/status, kafkausers/status, topics/status]
    verbs: [patch]
  # To tell the removal of the definition from the deletion of a Topic.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [topics.ottla.dev]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps, services]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [list, watch, create, patch, delete]
  # For spec.restoreFrom.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, create, patch, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch, delete]
  # Certificates and credentials, which are only ever read by name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create, update]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # For the label that gives a broker its rack, and the address of a node port.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "ottla.name" . }}
  labels: {{- include "ottla.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "ottla.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "ottla.name" . }}
    namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "ottla.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "ottla.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [ottla-operator]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "ottla.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "ottla.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "ottla.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "ottla.name" . }}
    namespace: {{ .Release.Namespace | quote }}
