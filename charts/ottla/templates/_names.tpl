{{- define "ottla.name" -}}
{{ .Release.Name }}-operator
{{- end }}

{{- define "ottla.selector" -}}
app.kubernetes.io/name: ottla-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "ottla.labels" -}}
{{ include "ottla.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "ottla.image" -}}
{{- $advice := "set image.repository to where you pushed the image that the Dockerfile builds" -}}
{{ required $advice .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}
