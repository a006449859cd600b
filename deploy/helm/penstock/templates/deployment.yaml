{{- $admin := .Values.config.admin }}
{{- if and (dig "tls" "client_ca" "" $admin) (dig "tls" "client_auth" "" $admin | lower | ne "optional") }}
{{- fail "the kubelet's probes have no certificate; set config.admin.tls.client_auth to optional" }}
{{- end }}
{{- $scheme := empty $admin.tls | ternary "HTTP" "HTTPS" }}
{{- $secrets := include "penstock.secrets" . | fromYaml }}
{{- $image := .Values.image }}
{{- $tag := $image.tag | default .Chart.AppVersion | replace "+" "_" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "penstock.metadata" (list . "" dict) | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "penstock.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "penstock.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/config" (include "penstock.settings" . | sha256sum)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ .Values.serviceAccount.name | default (include "penstock.name" .) | quote }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ include "penstock.gracePeriod" . }}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with .Values.podSecurityContext }}
      securityContext:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.topologyKeys }}
      topologySpreadConstraints:
        {{- range . }}
        - topologyKey: {{ quote . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "penstock.selector" $ | nindent 14 }}
        {{- end }}
      {{- end }}
      containers:
        - name: penstock
          image: {{ print $image.repository (empty $image.digest | ternary (print ":" $tag) (print "@" $image.digest)) | quote }}
          imagePullPolicy: {{ $image.pullPolicy }}
          {{- range $key := list "env" "envFrom" "resources" "securityContext" }}
          {{- with get $.Values $key }}
          {{- dict $key . | toYaml | nindent 10 }}
          {{- end }}
          {{- end }}
          ports:
            {{- range include "penstock.kafkaPorts" . | fromYamlArray }}
            - {name: {{ .name }}, containerPort: {{ .container }}}
            {{- end }}
            - {name: admin, containerPort: {{ include "penstock.port" $admin.listen }}}
          readinessProbe:
            httpGet: {path: /readyz, port: admin, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          {{- /* No subPath: Kubernetes never updates such a mount, so nothing would reload. */}}
          volumeMounts:
            - {name: config, mountPath: /etc/penstock, readOnly: true}
            {{- if $secrets }}
            - {name: secrets, mountPath: /etc/penstock-secrets, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "penstock.name" . }}}
        {{- if $secrets }}
        - name: secrets
          projected:
            sources:
              {{- range $name, $keys := $secrets }}
              - secret:
                  name: {{ quote $name }}
                  items:
                    {{- range $keys }}
                    - {key: {{ quote . }}, path: {{ print $name "/" . | quote }}}
                    {{- end }}
              {{- end }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
