{{- $monitoring := .Values.monitoring }}
{{- define "ottla.monitoringMetadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "ottla.labels" . | nindent 2 }}
  {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}

{{- if and $monitoring.podMonitors (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PodMonitor") }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "ottla.name" . }}
  {{- include "ottla.monitoringMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "ottla.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}-brokers
  {{- include "ottla.monitoringMetadata" . | nindent 2 }}
spec:
  namespaceSelector: {any: true}
  selector:
    matchLabels: {app.kubernetes.io/name: ottla}
    matchExpressions: [{key: ottla.dev/cluster, operator: Exists}]
  podTargetLabels: [ottla.dev/cluster]
  podMetricsEndpoints:
    - port: http
    - port: storage
{{- end }}

{{- if and $monitoring.alerts (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PrometheusRule") }}
{{- $rules := .Files.Get "files/alerts.yaml" | fromYaml }}
{{- range $rules.groups }}
{{- $kept := list }}
{{- range .rules }}
{{- $_ := set .annotations "runbook_url" (replace "docs/monitoring.md" $monitoring.runbookUrl .annotations.runbook_url) }}
{{- if not (has .alert $monitoring.disabledAlerts) }}{{ $kept = append $kept . }}{{ end }}
{{- end }}
{{- $_ := set . "rules" $kept }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}-alerts
  {{- include "ottla.monitoringMetadata" . | nindent 2 }}
spec: {{- toYaml $rules | nindent 2 }}
{{- end }}

{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-dashboard
  {{- include "ottla.monitoringMetadata" . | nindent 2 }}
    grafana_dashboard: "1"
data: {{- (.Files.Glob "files/dashboard.json").AsConfig | nindent 2 }}
{{- end }}
