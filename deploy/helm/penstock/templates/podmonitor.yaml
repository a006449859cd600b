{{- $monitor := .Values.monitoring.podMonitor }}
{{- if $monitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "penstock.metadata" (list . "" $monitor.labels) | nindent 2 }}
spec:
  {{- /* The alerts look for job="penstock". */}}
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "penstock.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: admin
      interval: {{ $monitor.interval }}
      authorization:
        credentials: {name: {{ dir $monitor.token | base | quote }}, key: {{ base $monitor.token | quote }}}
      {{- if .Values.config.admin.tls }}
      {{- if not $monitor.tlsConfig }}
      {{- fail "Prometheus would check config.admin.tls against the pod's address; set monitoring.podMonitor.tlsConfig.serverName to a name in that certificate" }}
      {{- end }}
      scheme: https
      tlsConfig:
        {{- toYaml $monitor.tlsConfig | nindent 8 }}
      {{- end }}
{{- end }}
