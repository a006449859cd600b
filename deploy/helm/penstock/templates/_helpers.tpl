{{/* At most 53 characters, like a release's name, to leave room for a suffix. */}}
{{- define "penstock.name" -}}
{{- $name := contains "penstock" .Release.Name | ternary .Release.Name (print .Release.Name "-penstock") -}}
{{- .Values.fullnameOverride | default $name | replace "." "-" | trunc 53 | trimSuffix "-" -}}
{{- end }}

{{- define "penstock.selector" -}}
app.kubernetes.io/name: penstock
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "penstock.labels" -}}
{{ include "penstock.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* The metadata of an object in the release's namespace. Takes the root, a suffix and more labels. */}}
{{- define "penstock.metadata" -}}
{{- $root := index . 0 -}}
name: {{ include "penstock.name" $root }}{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- merge (include "penstock.labels" $root | fromYaml) (index . 2) | toYaml | nindent 2 }}
{{- end }}

{{/* config, with what the chart adds to it. */}}
{{- define "penstock.settings" -}}
{{- $config := deepCopy .Values.config -}}
{{- $_ := set $config "advertise" ($config.advertise | default (printf "%s.%s.svc" (include "penstock.name" .) .Release.Namespace)) -}}
{{- if .Values.monitoring.podMonitor.enabled -}}
{{- $token := dict "name" "podmonitor" "token_file" .Values.monitoring.podMonitor.token "role" "read" -}}
{{- $_ := set $config.admin "tokens" (append ($config.admin.tokens | default list) $token) -}}
{{- end -}}
{{- toYaml $config -}}
{{- end }}

{{/* policies comes first, so that it may open with a byte-order mark or a document marker. */}}
{{- define "penstock.file" -}}
{{- with .Values.policies }}{{ . }}{{ "\n" }}{{ end -}}
{{ include "penstock.settings" . }}
{{ end }}

{{- define "penstock.port" -}}
{{- regexFind ":[0-9]+$" (trim .) | trimPrefix ":" -}}
{{- end }}

{{/* Each port for Kafka's clients: its name, the proxy's number for it, and the clients'. */}}
{{- define "penstock.kafkaPorts" -}}
{{- $config := .Values.config -}}
{{- $listen := include "penstock.port" $config.listen | int -}}
{{- $public := include "penstock.port" ($config.advertise | default "") | default $listen | int -}}
- {name: kafka, container: {{ $listen }}, service: {{ $public }}}
{{- if not (dig "sni" "broker_host" "" $config) }}
{{- $fixed := $config.broker_ports | default dict }}
{{- range $id, $port := $fixed }}
- {name: b{{ $id }}, container: {{ int $port }}, service: {{ int $port }}}
{{- end }}
{{- range $id := .Values.service.brokerIds }}
{{- if not (hasKey $fixed (int $id | toString)) }}
{{- $step := sub (add1 $id) ($config.node_id_base | default 0) }}
{{- if or (lt $step 1) (gt (add (max $listen $public) $step) 65535) }}
{{- fail (printf "service.brokerIds: no port fits broker %d; list your brokers' ids there, and set config.node_id_base if they are large" (int $id)) }}
{{- end }}
- {name: b{{ int $id }}, container: {{ add $listen $step }}, service: {{ add $public $step }}}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* The keys that the config names, by Secret. */}}
{{- define "penstock.secrets" -}}
{{- $secrets := dict -}}
{{- $lines := regexReplaceAll `(?m)(^|\s)#.*$` (include "penstock.file" .) "" -}}
{{- range regexFindAll `/etc/penstock-secrets/[\w./-]*` $lines -1 | uniq | sortAlpha -}}
{{- if not (regexMatch `^/etc/penstock-secrets/[a-z0-9][a-z0-9.-]*/[\w.-]+$` .) -}}
{{- fail (printf "%s names no key of a Secret; write /etc/penstock-secrets/NAME/KEY" .) -}}
{{- end -}}
{{- $name := dir . | base -}}
{{- $_ := set $secrets $name (append (get $secrets $name | default list) (base .)) -}}
{{- end -}}
{{- toYaml $secrets -}}
{{- end }}

{{/* The drain's two times, and five seconds. Helm can add durations only to a date. */}}
{{- define "penstock.gracePeriod" -}}
{{- $config := .Values.config -}}
{{- $start := toDate "2006-01-02" "2000-01-01" -}}
{{- $end := $start | mustDateModify (dig "drain" "delay" "0s" $config) | mustDateModify (dig "drain" "timeout" "20s" $config) -}}
{{- sub (unixEpoch $end) (unixEpoch $start) | add 5 -}}
{{- end }}
