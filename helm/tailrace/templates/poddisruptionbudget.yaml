{{- if .Values.worker.disruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "tailrace.metadata" (dict "root" . "suffix" "worker") }}
spec:
  maxUnavailable: {{ .Values.worker.disruptionBudget.maxUnavailable }}
  # Or an outage of Kafka, in which no worker is ready, would block every node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "tailrace.selector" . | nindent 6 }}
      app.kubernetes.io/component: worker
{{- end }}
