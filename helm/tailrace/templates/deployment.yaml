{{- if include "tailrace.hasTrainer" . }}
{{- $args := list "trainer" "/etc/tailrace/topology.yaml" }}
{{- $pod := dict "root" . "component" "trainer" "settings" .Values.trainer "serves" true "signs" true }}
{{- with .Values.trainer.rayAddress }}
{{- $args = concat $args (list "--ray-address" .) }}
{{- else }}
{{- /* Ray's object store takes 1 GB, and a container's own /dev/shm has 64 MB. */}}
{{- $_ := set $pod "mounts" (list (dict "name" "shm" "mountPath" "/dev/shm")) }}
{{- $_ := set $pod "volumes" (list (dict "name" "shm" "emptyDir" (dict "medium" "Memory" "sizeLimit" "1280Mi"))) }}
{{- end }}
{{- $_ := set $pod "args" $args }}
apiVersion: apps/v1
kind: Deployment
{{ include "tailrace.metadata" (dict "root" . "suffix" "trainer") }}
{{ include "tailrace.onePod" $pod }}
{{- end }}
