{{- if .Values.training.enabled }}
{{- if not (contains "=" .Values.model) }}
{{- fail "model must be the model file's text: give a file as --set-file model=FILE" }}
{{- end }}
{{- $name := include "xdl.name" . }}
{{- $hash := include "xdl.hash" . }}
{{- $claim := include "xdl.claim" . }}
{{- $token := .Values.training.tokenSecret | default (print $name "-token") }}
{{- $servers := list }}
{{- range until (int .Values.servers.replicas) }}
{{- $servers = append $servers (printf "%s-server-%s-%d.%s-training.$(NAMESPACE).svc:7000" $name $hash . $name) }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-model-{{ $hash }}
  labels:
    {{- include "xdl.selector" . | nindent 4 }}
immutable: true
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
{{- range $job, $role := dict "server" .Values.servers "worker" .Values.workers }}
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
  backoffLimit: {{ $.Values.training.backoffLimit }}
  # Two pods of one rank must not run side by side.
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      # It was asked to stop.
      - action: Ignore
        onExitCodes: {operator: In, values: [130, 143]}
      # It has said why it cannot go on, and another try would say the same.
      - action: FailJob
        onExitCodes: {operator: In, values: [1, 2]}
  template:
    metadata:
      labels:
        {{- include "xdl.selector" $ | nindent 8 }}
        app.kubernetes.io/component: {{ $job }}
        xdl/stage: training
      {{- with $role.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      restartPolicy: Never
      subdomain: {{ $name }}-training
      {{- include "xdl.pod" (dict "root" $ "role" $role) | nindent 6 }}
      containers:
        - {{ include "xdl.container" (dict "root" $ "role" $role "token" $token) | indent 10 | trim }}
          command: [xdl-train]
          args:
            - --model=/etc/xdl/model.toml
            - {{ include "xdl.literal" (print "--output=" (include "xdl.output" $)) }}
            - --job-name={{ $job }}
            - --ps-hosts={{ join "," $servers }}
            - --workers={{ $.Values.workers.replicas }}
            - --threads=$(CPUS)
            - --metrics=0.0.0.0:9090
            - --set=train.peer_timeout_seconds={{ int $.Values.training.peerTimeoutSeconds }}
            {{- if eq $job "server" }}
            - --listen=0.0.0.0:7000
            # In an upgrade, the last Jobs' pods may still be saving.
            - --lock-timeout=120
            {{- end }}
            {{- include "xdl.overrides" (dict "prefix" "" "tree" $.Values.set) | indent 12 }}
          ports:
            - {name: metrics, containerPort: 9090}
            {{- if eq $job "server" }}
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
            {{- if $claim }}
            - {name: data, mountPath: /data}
            {{- end }}
      volumes:
        - name: model
          configMap: {name: {{ $name }}-model-{{ $hash }}}
        {{- if $claim }}
        - name: data
          persistentVolumeClaim: {claimName: {{ $claim | quote }}}
        {{- end }}
{{- end }}
{{- end }}
