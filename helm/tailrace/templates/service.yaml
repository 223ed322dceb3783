{{- range $component := list "worker" (include "tailrace.hasTrainer" . | empty | ternary "" "trainer") | compact }}
---
apiVersion: v1
kind: Service
{{ include "tailrace.metadata" (dict "root" $ "suffix" $component) }}
spec:
  clusterIP: None
  # A worker that is restoring is not ready, and is worth watching.
  publishNotReadyAddresses: true
  selector:
    {{- include "tailrace.selector" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $component }}
  ports:
    - name: metrics
      port: {{ int $.Values.metrics.port }}
      targetPort: metrics
{{- end }}
