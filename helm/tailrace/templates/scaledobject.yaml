{{- with .Values.keda }}
{{- if .enabled }}
{{- $topology := include "tailrace.topology" $ | fromYaml }}
{{- $brokers := include "tailrace.brokers" $ }}
{{- if contains "${" $brokers }}
{{- fail "kafka.brokers: is required with keda.enabled, since KEDA cannot read the topology's ${NAME}." }}
{{- end }}
{{- if not (and (kindIs "string" $topology.name) (kindIs "string" $topology.features.topic)) }}
{{- fail "topology: put name and features.topic in quotes. KEDA needs them, and Helm does not read them as text." }}
{{- end }}
{{- if gt (int .minReplicas) (int .maxReplicas) }}
{{- fail "keda.minReplicas: is above keda.maxReplicas." }}
{{- end }}
{{- $topicByGroup := dict $topology.name $topology.features.topic }}
{{- if $topology.rekey }}
{{- $topicByGroup = dict $topology.name (print $topology.name ".routed-features") (print $topology.name ".rekey") $topology.features.topic }}
{{- end }}
{{- $trigger := dict "bootstrapServers" $brokers "lagThreshold" (int .lagThreshold | toString) }}
{{- /* No more workers than partitions, and a group that has never committed lags by the whole topic. */}}
{{- $_ := merge $trigger (dict "allowIdleConsumers" "false" "offsetResetPolicy" "earliest") .metadata }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
{{ include "tailrace.metadata" (dict "root" $ "suffix" "worker") }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: StatefulSet
    name: {{ include "tailrace.fullname" $ }}-worker
  minReplicaCount: {{ int .minReplicas }}
  maxReplicaCount: {{ int .maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # A new worker restores before it helps, and the lag grows meanwhile.
        scaleUp:
          stabilizationWindowSeconds: 120
        scaleDown:
          stabilizationWindowSeconds: {{ int .scaleDownAfterSeconds }}
          policies:
            - {type: Pods, value: 1, periodSeconds: 300}
  triggers:
    {{- range $group, $topic := $topicByGroup }}
    - type: kafka
      metadata:
        {{- merge (dict "consumerGroup" $group "topic" $topic) $trigger | toYaml | nindent 8 }}
      {{- with $.Values.keda.triggerAuthentication }}
      authenticationRef:
        name: {{ quote . }}
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}
