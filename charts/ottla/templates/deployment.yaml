apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "ottla.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "ottla.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "ottla.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "ottla.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" "9644" }}
      annotations: {{- mergeOverwrite $scrape .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "ottla.name" . }}
      enableServiceLinks: false
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- if index $.Values . }}
      {{ . }}: {{- index $.Values . | toYaml | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: operator
          image: {{ include "ottla.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/usr/local/bin/ottla-operator]
          args:
            - {{ printf "--broker-image=%s" (include "ottla.image" .) | quote }}
            - --cluster-domain={{ .Values.clusterDomain }}
            - --http-listen=0.0.0.0:9644
            - {{ printf "--log=%s" .Values.logLevel | quote }}
            {{- if eq .Values.logFormat "json" }}
            - --log-format=json
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          ports:
            - {name: http, containerPort: 9644}
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
