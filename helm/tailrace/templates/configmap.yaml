{{- include "tailrace.checkTopology" (dict "where" "topology" "text" (include "tailrace.topology" .)) }}
{{- if not (include "tailrace.brokers" .) }}
{{- fail "kafka.brokers: is required, since the topology has no bootstrap.servers." }}
{{- end }}
{{- $files := include "tailrace.files" . | fromJson }}
{{- range $name, $text := .Values.backtest.candidates }}
{{- include "tailrace.checkTopology" (dict "where" (print "backtest.candidates." $name) "text" $text) }}
{{- $_ := set $files (printf "candidate-%s.yaml" $name) $text }}
{{- end }}
apiVersion: v1
kind: ConfigMap
{{ include "tailrace.metadata" (dict "root" .) }}
data:
  {{- /* JSON keeps every byte. From a YAML block, Helm would strike the words "<no value>". */}}
  {{- range $name, $text := $files }}
  {{ $name }}: {{ toJson $text }}
  {{- end }}
