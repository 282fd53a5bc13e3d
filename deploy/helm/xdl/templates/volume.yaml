{{- if and (include "xdl.claim" .) (not .Values.volume.existingClaim) -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "xdl.claim" . }}
  labels:
    {{- include "xdl.selector" . | nindent 4 }}
  annotations:
    # The checkpoints outlive the release.
    helm.sh/resource-policy: keep
spec:
  accessModes: [{{ .Values.volume.accessMode }}]
  {{- with .Values.volume.storageClass }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.volume.size | quote }}}
{{- end }}
