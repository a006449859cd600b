{{- $service := .Values.service -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "penstock.metadata" (list . "" dict) | nindent 2 }}
  {{- with $service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $service.type }}
  {{- if eq $service.type "LoadBalancer" }}
  {{- range $key := list "externalTrafficPolicy" "loadBalancerClass" "loadBalancerSourceRanges" }}
  {{- with get $service $key }}
  {{- dict $key . | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  {{- end }}
  selector:
    {{- include "penstock.selector" . | nindent 4 }}
  ports:
    {{- range include "penstock.kafkaPorts" . | fromYamlArray }}
    - {name: {{ .name }}, port: {{ .service }}, targetPort: {{ .name }}}
    {{- end }}
---
# The HTTP side stays within the cluster.
apiVersion: v1
kind: Service
metadata:
  {{- include "penstock.metadata" (list . "-http" dict) | nindent 2 }}
spec:
  selector:
    {{- include "penstock.selector" . | nindent 4 }}
  ports:
    - {name: admin, port: {{ include "penstock.port" .Values.config.admin.listen }}, targetPort: admin}
