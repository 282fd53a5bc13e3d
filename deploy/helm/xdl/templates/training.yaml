{{- if .Values.training.enabled }}
{{- if not (contains "=" .Values.model) }}
{{- fail "model must be the model file's text: give a file as --set-file model=FILE" }}
{{- end }}
{{- $gpus := int .Values.workers.gpus }}
{{- $name := include "xdl.name" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "xdl.model" . }}
  labels:
    {{- include "xdl.selector" . | nindent 4 }}
immutable: {{ not .Values.daily.schedule }}
data:
  {{- dict "model.toml" .Values.model | toYaml | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-training
  labels:
    {{- include "xdl.selector" . | nindent 4 }}
spec:
  clusterIP: None
  # A server is ready only once it has reached server 0.
  publishNotReadyAddresses: true
  selector:
    {{- include "xdl.selector" . | nindent 4 }}
    xdl/stage: training
  ports:
    - {name: metrics, port: 9090}
    # A mesh passes on only the ports that a Service declares.
    - {name: grpc, port: 7000, appProtocol: tcp}
{{- if .Values.daily.schedule }}
{{- $args := list "--set=data.follow=true" "--set=train.max_idle_seconds=0" }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ $name }}-daily
  labels:
    {{- include "xdl.selector" . | nindent 4 }}
    app.kubernetes.io/component: daily
spec:
  schedule: {{ .Values.daily.schedule | quote }}
  timeZone: {{ .Values.daily.timeZone | quote }}
  concurrencyPolicy: Forbid
  jobTemplate:
    metadata:
      labels:
        {{- include "xdl.selector" . | nindent 8 }}
        app.kubernetes.io/component: daily
    spec:
      {{- include "xdl.job" (dict "root" . "component" "daily" "role" .Values.daily "args" $args "gpus" (mul $gpus .Values.workers.replicas)) | nindent 6 }}
{{- else }}
{{- $hash := include "xdl.hash" . }}
{{- $mode := dig "train" "mode" "" (.Values.set | default dict) | toString }}
{{- $isAko := ternary (regexMatch `(?m)^[^#\n]*\bmode\s*=\s*["']ako["']` .Values.model) (eq (trimAll `"'` $mode) "ako") (empty $mode) }}
{{- $servers := list }}
{{- range until (int .Values.servers.replicas) }}
{{- $servers = append $servers (printf "%s-server-%s-%d.%s-training.$(NAMESPACE).svc:7000" $name $hash . $name) }}
{{- end }}
{{- range $job, $role := dict "server" .Values.servers "worker" .Values.workers }}
{{- $args := list (print "--job-name=" $job) (print "--ps-hosts=" (join "," $servers)) }}
{{- $args = append $args (print "--set=train.peer_timeout_seconds=" (int $.Values.training.peerTimeoutSeconds)) }}
{{- if or (eq $job "server") $isAko }}
{{- $args = append $args "--listen=0.0.0.0:7000" }}
{{- end }}
{{- if and (eq $job "worker") (include "xdl.opensAllReduce" $) }}
{{- $args = append $args "--insecure" }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-{{ $job }}-{{ $hash }}
  labels:
    {{- include "xdl.selector" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $job }}
spec:
  completionMode: Indexed
  completions: {{ $role.replicas }}
  parallelism: {{ $role.replicas }}
  {{- include "xdl.job" (dict "root" $ "component" $job "role" $role "args" $args "gpus" (ternary $gpus 0 (eq $job "worker"))) | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
