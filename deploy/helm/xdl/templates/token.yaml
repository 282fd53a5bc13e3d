{{- $generated := list }}
{{- if not .Values.training.tokenSecret }}
{{- $generated = append $generated (include "xdl.token" .) }}
{{- end }}
{{- if and .Values.serving.enabled (not .Values.serving.tokenSecret) (not .Values.serving.insecure) }}
{{- $generated = append $generated (include "xdl.servingToken" .) }}
{{- end }}
{{- range $name := $generated }}
{{- $existing := lookup "v1" "Secret" $.Release.Namespace $name }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels:
    {{- include "xdl.selector" $ | nindent 4 }}
data:
  # An upgrade keeps the token that running pods and their clients hold.
  token: {{ dig "data" "token" (randAlphaNum 40 | b64enc) $existing | quote }}
{{- end }}
