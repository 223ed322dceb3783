{{- with .Values.dashboard }}
{{- if .enabled }}
apiVersion: v1
kind: ConfigMap
{{ include "tailrace.metadata" (dict "root" $ "suffix" "dashboard" "labels" .labels "annotations" .annotations) }}
data:
  tailrace.json: {{ $.Files.Get "files/dashboard.json" | toJson }}
{{- end }}
{{- end }}
