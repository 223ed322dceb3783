{{- with .Values.keda }}
{{- if .enabled }}
{{- $topology := include "tailrace.topology" $ | fromYaml }}
{{- if not (and (kindIs "string" $topology.name) (kindIs "string" $topology.features.topic)) }}
{{- fail "topology: put name and features.topic in quotes. KEDA needs them, and Helm does not read them as text." }}
{{- end }}
{{- if gt (int .minReplicas) (int .maxReplicas) }}
{{- fail "keda.minReplicas: is above keda.maxReplicas." }}
{{- end }}
{{- $partitions := include "tailrace.partitions" $ }}
{{- $fewest := include "tailrace.workers" (dict "root" $ "wanted" .minReplicas) | int }}
{{- /* Lag never adds a standby, which could not work it off. */}}
{{- $most := min (int .maxReplicas) (int ($partitions | default .maxReplicas)) | max $fewest }}
{{- $threshold := int .lagThreshold | toString }}
{{- $trigger := dict }}
{{- if .prometheusAddress }}
{{- $own := printf "{namespace=%q, topology=%q}" $.Release.Namespace $topology.name }}
{{- $lag := printf "sum(max by (partition, input) (tailrace_lag_records%s))" $own }}
{{- /* No more workers than partitions. While all restore there is no figure, and KEDA then changes nothing. */}}
{{- $query := printf "clamp_max(%s, %s * scalar(max(tailrace_partitions%s)))" $lag $threshold $own }}
{{- $trigger = dict "serverAddress" .prometheusAddress "query" $query "threshold" $threshold "ignoreNullValues" "false" }}
{{- else }}
{{- if $topology.rekey }}
{{- fail "keda.prometheusAddress: is required with rekey. One routed offset holds thousands of records, so Kafka's lag does not show a backlog." }}
{{- end }}
{{- $brokers := include "tailrace.brokers" $ }}
{{- if contains "${" $brokers }}
{{- fail "kafka.brokers: is required with keda.enabled, since KEDA cannot read the topology's ${NAME}." }}
{{- end }}
{{- if not (or $partitions (eq (toString $topology.partitions) "inputs")) }}
{{- fail "topology: needs `partitions` with keda.enabled, since Kafka's lag does not show how many workers can work. `tailrace status` lists the job's partitions. Or set keda.prometheusAddress." }}
{{- end }}
{{- /* With a topic named, KEDA reads the group's committed offsets, and never asks what the group subscribes to. */}}
{{- $trigger = dict "bootstrapServers" $brokers "consumerGroup" $topology.name "topic" $topology.features.topic "lagThreshold" $threshold }}
{{- /* No more workers than the topic has partitions, and a group that has never committed lags by the whole topic. */}}
{{- $_ := merge $trigger (dict "allowIdleConsumers" "false" "offsetResetPolicy" "earliest") }}
{{- end }}
{{- $stopped := eq (int $.Values.worker.replicas) 0 | ternary (dict "autoscaling.keda.sh/paused-replicas" "0") dict }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
{{ include "tailrace.metadata" (dict "root" $ "suffix" "worker" "annotations" $stopped) }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: StatefulSet
    name: {{ include "tailrace.fullname" $ }}-worker
  minReplicaCount: {{ $fewest }}
  maxReplicaCount: {{ $most }}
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
    - type: {{ empty .prometheusAddress | ternary "kafka" "prometheus" }}
      metadata:
        {{- merge $trigger .metadata | toYaml | nindent 8 }}
      {{- with .triggerAuthentication }}
      authenticationRef:
        name: {{ quote . }}
      {{- end }}
{{- end }}
{{- end }}
