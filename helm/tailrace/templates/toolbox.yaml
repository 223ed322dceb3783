{{- if .Values.toolbox.enabled }}
{{- /* The entry point puts the compiled code in place for the commands that follow. */}}
{{- $command := list "tini" "--" "sh" "-c" "/opt/tailrace/entrypoint.sh --help >/dev/null && exec sleep infinity" }}
{{- $settings := pick .Values.worker "resources" "nodeSelector" "tolerations" }}
{{- $pod := dict "root" . "component" "toolbox" "command" $command "settings" $settings "signs" true }}
apiVersion: apps/v1
kind: Deployment
{{ include "tailrace.metadata" (dict "root" . "suffix" "toolbox") }}
{{ include "tailrace.onePod" $pod }}
{{- end }}
