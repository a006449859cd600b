apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "penstock.metadata" (list . "" dict) | nindent 2 }}
data:
  {{- merge (dict "penstock.yaml" (include "penstock.file" .)) .Values.files | toYaml | nindent 2 }}
