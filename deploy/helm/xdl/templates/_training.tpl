{{/* The model file's ConfigMap. A daily Job outlives an upgrade, so its ConfigMap keeps its name. */}}
{{- define "xdl.model" -}}
{{ include "xdl.name" . }}-model{{ if not .Values.daily.schedule }}-{{ include "xdl.hash" . }}{{ end }}
{{- end }}

{{/* Not empty if the workers' pods may open torch.distributed's ports, which take no token. */}}
{{- define "xdl.opensAllReduce" -}}
{{- with .Values.workers }}
{{- if and (or .insecure (and .gpus (gt (int .replicas) 1))) (not $.Values.daily.schedule) }}
{{- if not (or .insecure $.Values.networkPolicy.enabled) }}
{{- fail "workers with GPUs average their gradients on ports that take no token: enable networkPolicy, or set workers.insecure on a network that you trust" }}
{{- end }}true
{{- end }}
{{- end }}
{{- end }}

{{/* A training Job's spec, but for its number of pods. .args and .gpus are those of this .component alone. */}}
{{- define "xdl.job" -}}
{{- $values := .root.Values }}
{{- $claim := include "xdl.claim" .root }}
{{- $tokens := dict "XDL_TOKEN" (include "xdl.token" .root) -}}
backoffLimit: {{ $values.training.backoffLimit }}
# Two pods of one rank must not run side by side.
podReplacementPolicy: Failed
podFailurePolicy:
  rules:
    - action: Ignore
      onPodConditions: [{type: DisruptionTarget, status: "True"}]
    # It was asked to stop.
    - action: Ignore
      onExitCodes: {operator: In, values: [130, 143]}
    # It has said why it cannot go on or, with 3, why the gate holds its model back. Another try would say the same.
    - action: FailJob
      onExitCodes: {operator: In, values: [1, 2, 3]}
template:
  metadata:
    labels:
      {{- include "xdl.selector" .root | nindent 6 }}
      app.kubernetes.io/component: {{ .component }}
      xdl/stage: training
      {{- with include "xdl.podLabels" . }}
      {{- trim . | nindent 6 }}
      {{- end }}
    {{- with .role.podAnnotations }}
    annotations: {{ toJson . }}
    {{- end }}
  spec:
    restartPolicy: Never
    subdomain: {{ include "xdl.name" .root }}-training
    {{- include "xdl.pod" . | nindent 4 }}
    {{- if and (eq .component "daily") .role.rollBack }}
    # After a day that the gate has held back, the next begins from the model that passed.
    initContainers:
      - {{ include "xdl.container" (dict "root" .root "role" .role "name" "rollback" "envSecret" $values.training.envSecret) | indent 8 | trim }}
        command: [xdl, rollback]
        args:
          - {{ include "xdl.literal" (include "xdl.output" .root) }}
          - --if-held
          - --without-suspects
        volumeMounts:
          - {name: tmp, mountPath: /tmp}
          {{- if $claim }}
          - {name: data, mountPath: /data}
          {{- end }}
    {{- end }}
    containers:
      - {{ include "xdl.container" (dict "root" .root "role" .role "tokens" $tokens "gpus" .gpus "envSecret" $values.training.envSecret) | indent 8 | trim }}
        command: [xdl-train]
        args:
          - --model=/etc/xdl/model.toml
          - {{ include "xdl.literal" (print "--output=" (include "xdl.output" .root)) }}
          - --workers={{ $values.workers.replicas }}
          - --threads=$(CPUS)
          - --metrics=0.0.0.0:9090
          {{- range .args }}
          - {{ . }}
          {{- end }}
          {{- if $values.workers.gpus }}
          {{- if ne (dig "train" "device" "cuda" ($values.set | default dict) | toString | trimAll `"'`) "cuda" }}
          {{- fail "workers.gpus asks for GPUs, which set.train.device would leave idle: give one or the other" }}
          {{- end }}
          # The servers use no GPU, but must read the same model.
          - --set=train.device=cuda
          {{- end }}
          {{- if ne .component "worker" }}
          # The last Job's pods may still be saving.
          - --lock-timeout=120
          {{- end }}
          {{- with $values.initFrom }}
          - {{ include "xdl.literal" (print "--init-from=" .) }}
          {{- end }}
          {{- range $values.reset }}
          - {{ include "xdl.literal" (print "--reset=" .) }}
          {{- end }}
          {{- with include "xdl.overrides" (dict "prefix" "" "tree" $values.set) }}
          {{- trim . | nindent 10 }}
          {{- end }}
        ports:
          - {name: metrics, containerPort: 9090}
          {{- if has "--listen=0.0.0.0:7000" .args }}
          - {name: grpc, containerPort: 7000}
          {{- end }}
        # Listing the data may take long, and xdl has its own deadlines for its peers.
        startupProbe:
          grpc: {port: 9090}
          periodSeconds: 2
          timeoutSeconds: 2
          failureThreshold: 1800
        livenessProbe:
          grpc: {port: 9090}
          timeoutSeconds: 10
          failureThreshold: 6
        volumeMounts:
          - {name: model, mountPath: /etc/xdl, readOnly: true}
          - {name: tmp, mountPath: /tmp}
          {{- if .gpus }}
          - {name: shm, mountPath: /dev/shm}
          {{- end }}
          {{- if $claim }}
          - {name: data, mountPath: /data}
          {{- end }}
    volumes:
      - {name: tmp, emptyDir: {}}
      {{- with .gpus }}
      # NCCL needs more than a container's 64 MiB.
      - {name: shm, emptyDir: {medium: Memory, sizeLimit: {{ . }}Gi}}
      {{- end }}
      - name: model
        configMap: {name: {{ include "xdl.model" .root }}}
      {{- if $claim }}
      - name: data
        persistentVolumeClaim: {claimName: {{ $claim | quote }}}
      {{- end }}
{{- end }}
