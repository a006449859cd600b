{{- if .Values.monitoring.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "penstock.metadata" (list . "-dashboard" .Values.monitoring.dashboard.labels) | nindent 2 }}
data:
  {{- dict "penstock.json" (.Files.Get "monitoring/dashboard.json") | toYaml | nindent 2 }}
{{- end }}
