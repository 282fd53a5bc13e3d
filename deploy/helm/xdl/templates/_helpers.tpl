{{/* Short enough that a pod's host name, with its role, hash and rank, fits 63 characters. */}}
{{- define "xdl.name" -}}
{{- if or (gt (len .Release.Name) 40) (not (regexMatch "^[a-z][a-z0-9-]*$" .Release.Name)) }}
{{- fail "the release's name goes into host names: begin it with a letter, leave dots out, and keep it within 40 characters" }}
{{- end }}
{{- .Release.Name }}
{{- end }}

{{- define "xdl.selector" -}}
app.kubernetes.io/name: xdl
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "xdl.output" -}}
{{ .Values.output | default "/data/run" }}
{{- end }}

{{/* The Secret by which the release's pods know each other. */}}
{{- define "xdl.token" -}}
{{ .Values.training.tokenSecret | default (print (include "xdl.name" .) "-token") }}
{{- end }}

{{/* The Secret of the token that clients send, or nothing if they need none. */}}
{{- define "xdl.servingToken" -}}
{{- with .Values.serving }}
{{- if and .insecure .tokenSecret }}
{{- fail "serving.insecure asks for no token, and serving.tokenSecret for one: give one or the other" }}
{{- else if not .insecure }}{{ .tokenSecret | default (print (include "xdl.name" $) "-serving-token") }}
{{- end }}
{{- end }}
{{- end }}

{{/* The user's labels for a pod of .role. */}}
{{- define "xdl.podLabels" -}}
{{- $labels := mergeOverwrite (dict) (.root.Values.podLabels | default dict) (.role.podLabels | default dict) }}
{{- range $key, $value := $labels }}
{{- if has $key (list "app.kubernetes.io/name" "app.kubernetes.io/instance" "app.kubernetes.io/component" "xdl/stage" "xdl/shard") }}
{{- fail (print "podLabels holds " $key ", by which the chart finds its pods: choose another label") }}
{{- end }}
{{ $key | quote }}: {{ include "xdl.text" $value | quote }}
{{- end }}
{{- end }}

{{/* The name of the claim, or nothing if there is no volume. */}}
{{- define "xdl.claim" -}}
{{- if .Values.volume.existingClaim }}{{ .Values.volume.existingClaim }}
{{- else if not (contains "://" .Values.output) }}{{ include "xdl.name" . }}
{{- end }}
{{- end }}

{{/* Not empty if the volume keeps all pods on one node. */}}
{{- define "xdl.sharesNode" -}}
{{- if and (include "xdl.claim" .) (eq .Values.volume.accessMode "ReadWriteOnce") }}true{{ end }}
{{- end }}

{{/* A Job cannot be changed, so all that shapes one is in its name, and an upgrade replaces it. */}}
{{- define "xdl.hash" -}}
{{- $shape := omit .Values "daily" "serving" "networkPolicy" "global" }}
{{- $_ := set $shape "volume" (omit .Values.volume "size") }}
{{- list $shape .Chart.Version .Chart.AppVersion | toJson | sha256sum | trunc 6 }}
{{- end }}

{{/* A value as it was typed. Helm reads a number as a float, and would print 1e+07. */}}
{{- define "xdl.text" -}}
{{ ternary . (toRawJson .) (kindIs "string" .) }}
{{- end }}

{{/* An argument that Kubernetes passes on as it is, with no $(VARIABLE) expanded. */}}
{{- define "xdl.literal" -}}
{{ include "xdl.text" . | replace "$" "$$" | quote }}
{{- end }}

{{/* One --set for each leaf of .tree, whose keys lie within .prefix. */}}
{{- define "xdl.overrides" -}}
{{- range $key, $value := .tree }}
{{- if and (kindIs "map" $value) $value }}
{{- include "xdl.overrides" (dict "prefix" (print $.prefix $key ".") "tree" $value) }}
{{- else if kindIs "invalid" $value }}
{{- fail (print "set." $.prefix $key " is null: give it a value, or take the key out of the model file") }}
{{- else }}
- {{ include "xdl.literal" (print "--set=" $.prefix $key "=" (include "xdl.text" $value)) }}
{{- end }}
{{- end }}
{{- end }}

{{/* All of a pod's spec but its container and volumes. .role is that role's values, and .gpus its GPUs. */}}
{{- define "xdl.pod" -}}
{{- $values := .root.Values }}
{{- $sharesNode := include "xdl.sharesNode" .root }}
{{- $nodeSelector := .role.nodeSelector | default dict }}
{{- $tolerations := .role.tolerations | default list }}
{{- $followsGpus := and $sharesNode $values.workers.gpus }}
{{- if $followsGpus }}
{{- /* Whichever pod is scheduled first chooses the node for all. */}}
{{- $trainer := ternary "workers" "daily" (empty $values.daily.schedule) }}
{{- $role := get $values $trainer }}
{{- if not $role.nodeSelector }}
{{- fail (print "with a ReadWriteOnce volume all pods share a node, which might have no GPU: name the GPU nodes in " $trainer ".nodeSelector, or give `output` a URL, or use ReadWriteMany") }}
{{- end }}
{{- $nodeSelector = merge (dict) $nodeSelector $role.nodeSelector }}
{{- $tolerations = concat $tolerations ($role.tolerations | default list) | uniq }}
{{- end }}
{{- if or .gpus $followsGpus }}
{{- $tolerations = append $tolerations (dict "key" "nvidia.com/gpu" "operator" "Exists" "effect" "NoSchedule") | uniq }}
{{- end -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with $values.serviceAccountName }}
serviceAccountName: {{ . | quote }}
{{- end }}
{{- with $values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- with $nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with $tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- if $sharesNode }}
affinity:
  podAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      - topologyKey: kubernetes.io/hostname
        labelSelector:
          matchLabels:
            {{- include "xdl.selector" .root | nindent 12 }}
{{- end }}
{{- end }}

{{/* What all containers have in common. .tokens names the Secret of each variable, if it has one.
All keys of .envSecret become variables too. */}}
{{- define "xdl.container" -}}
{{- $values := .root.Values }}
{{- $resources := deepCopy .role.resources }}
{{- with .gpus }}
{{- $_ := set $resources "limits" (merge (dict "nvidia.com/gpu" .) ($resources.limits | default dict)) }}
{{- end -}}
name: {{ .name | default "xdl" }}
image: {{ print $values.image.repository ":" (include "xdl.text" ($values.image.tag | default .root.Chart.AppVersion)) | quote }}
imagePullPolicy: {{ $values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
resources: {{ toJson $resources }}
{{- with compact (list $values.envSecret .envSecret) }}
envFrom:
  {{- range . }}
  - secretRef: {name: {{ . | quote }}}
  {{- end }}
{{- end }}
env:
  - name: CPUS
    valueFrom:
      resourceFieldRef: {resource: requests.cpu}
  - name: NAMESPACE
    valueFrom:
      fieldRef: {fieldPath: metadata.namespace}
  {{- range $variable, $secret := .tokens }}
  {{- if $secret }}
  - name: {{ $variable }}
    valueFrom:
      secretKeyRef: {name: {{ $secret | quote }}, key: token}
  {{- end }}
  {{- end }}
  {{- range $name, $value := $values.env }}
  - name: {{ $name | quote }}
    value: {{ include "xdl.literal" $value }}
  {{- end }}
{{- end }}
