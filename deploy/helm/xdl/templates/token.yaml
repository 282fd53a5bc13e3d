{{- if not .Values.training.tokenSecret }}
{{- $name := print (include "xdl.name" .) "-token" }}
{{- $existing := lookup "v1" "Secret" .Release.Namespace $name -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels:
    {{- include "xdl.selector" . | nindent 4 }}
data:
  # An upgrade keeps the token that running pods hold.
  token: {{ dig "data" "token" (randAlphaNum 40 | b64enc) $existing | quote }}
{{- end }}
