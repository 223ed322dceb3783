{{/*
A key is made only by an install that can see that there is none. It is a hook, so it is no part of the
release: no upgrade, rollback or uninstall touches it. `helm template` cannot see, so it never makes one.
*/}}
{{- if not .Values.stateKey.existingSecret }}
{{- $name := include "tailrace.stateKeySecret" . }}
{{- if not (lookup "v1" "Secret" .Release.Namespace $name) }}
{{- /* With a cluster, even an empty list comes back as an object. */}}
{{- if lookup "v1" "Secret" .Release.Namespace "" }}
{{- if .Release.IsUpgrade }}
{{- fail (printf "The Secret %s is missing. It holds the state key, and a new key could not open the workers' state. Put it back, or name the one that has the key in stateKey.existingSecret." $name) }}
{{- end }}
{{- $hook := dict "helm.sh/hook" "pre-install" "helm.sh/resource-policy" "keep" }}
apiVersion: v1
kind: Secret
{{ include "tailrace.metadata" (dict "root" . "suffix" "state-key" "annotations" $hook) }}
data:
  {{ quote .Values.stateKey.key }}: {{ randAlphaNum 64 | b64enc }}
{{- end }}
{{- end }}
{{- end }}
