{{- $settings := pick .Values.worker "resources" "nodeSelector" "tolerations" }}
{{- $pod := dict "root" . "component" "check" "args" (list "check" "/etc/tailrace/topology.yaml") "settings" $settings "signs" true }}
{{- $_ := set $pod "annotations" (dict "helm.sh/hook" "test") }}
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "tailrace.fullname" . }}-check
  namespace: {{ quote .Release.Namespace }}
  {{- include "tailrace.podMetadata" $pod | nindent 2 }}
spec:
  restartPolicy: Never
  {{- include "tailrace.podSpec" $pod | nindent 2 }}
