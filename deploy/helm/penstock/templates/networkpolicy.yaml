{{- $policy := .Values.brokerNetworkPolicy }}
{{- if $policy.enabled }}
{{- if not $policy.podLabels }}
{{- fail "brokerNetworkPolicy.podLabels is empty, which would close every pod in the namespace; give the brokers' labels" }}
{{- end }}
{{- $ports := $policy.ports }}
{{- if not $ports }}
{{- range .Values.config.upstream.brokers | join "," | splitList "," }}
{{- $ports = include "penstock.port" . | required "config.upstream.brokers has an address with no port; set brokerNetworkPolicy.ports" | append $ports | uniq }}
{{- end }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "penstock.name" . }}-brokers
  namespace: {{ $policy.namespace | default .Release.Namespace | quote }}
  labels:
    {{- include "penstock.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{ toJson $policy.podLabels }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{ toJson $policy.podLabels }}
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
          podSelector:
            matchLabels:
              {{- include "penstock.selector" . | nindent 14 }}
      ports:
        {{- range $ports }}
        - {protocol: TCP, port: {{ . }}}
        {{- end }}
    {{- with $policy.extraIngress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
