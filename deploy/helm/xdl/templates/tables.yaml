{{- define "xdl.tables" -}}
{{ include "xdl.selector" . }}
app.kubernetes.io/component: tables
{{- end }}
{{/* The number of shards, or nothing if the serving pods hold the tables. */}}
{{- define "xdl.shards" -}}
{{- with .Values.serving.tables }}
{{- if and .shards .replicas }}
{{- fail "serving.tables.replicas is another name for serving.tables.shards: leave it out, and give each shard's replicas as replicasPerShard" }}
{{- end }}
{{- with .shards | default .replicas }}{{ int . }}{{ end }}
{{- end }}
{{- end }}
{{- define "xdl.tableHosts" -}}
{{- $name := print (include "xdl.name" .) "-tables" }}
{{- range $shard := until (int (include "xdl.shards" .)) }}
{{- if $shard }},{{ end }}
{{- range $replica := until (int $.Values.serving.tables.replicasPerShard) }}
{{- if $replica }}+{{ end }}{{ $name }}-{{ $shard }}-{{ $replica }}.{{ $name }}.$(NAMESPACE).svc:7000
{{- end }}
{{- end }}
{{- end }}
{{- if and .Values.serving.enabled (include "xdl.shards" .) }}
{{- $name := print (include "xdl.name" .) "-tables" }}
{{- $role := .Values.serving.tables }}
{{- $tokens := dict "XDL_TABLES_TOKEN" (include "xdl.token" .) }}
{{- $claim := include "xdl.claim" . }}
{{- $hosts := include "xdl.tableHosts" . }}
{{- range $shard := until (int (include "xdl.shards" .)) }}
{{- $labels := printf "%s\nxdl/shard: \"%d\"" (include "xdl.tables" $) $shard }}
---
# Each shard has its own, so that an update takes one replica of each at a time.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}-{{ $shard }}
  labels:
    {{- $labels | nindent 4 }}
spec:
  serviceName: {{ $name }}
  replicas: {{ $role.replicasPerShard }}
  podManagementPolicy: Parallel
  # A cached DNS answer may keep some serving pods from a new replica for this long.
  minReadySeconds: 30
  selector:
    matchLabels:
      {{- $labels | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $labels | nindent 8 }}
        {{- with include "xdl.podLabels" (dict "root" $ "role" $role) }}
        {{- trim . | nindent 8 }}
        {{- end }}
      {{- with $role.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- include "xdl.pod" (dict "root" $ "role" $role) | nindent 6 }}
      {{- if not (include "xdl.sharesNode" $) }}
      topologySpreadConstraints:
        {{- range $key, $otherwise := dict "kubernetes.io/hostname" "DoNotSchedule" "topology.kubernetes.io/zone" "ScheduleAnyway" }}
        - topologyKey: {{ $key }}
          maxSkew: 1
          whenUnsatisfiable: {{ $otherwise }}
          nodeTaintsPolicy: Honor
          labelSelector:
            matchLabels:
              {{- $labels | nindent 14 }}
        {{- end }}
      {{- end }}
      containers:
        - {{ include "xdl.container" (dict "root" $ "role" $role "tokens" $tokens) | indent 10 | trim }}
            - name: REPLICA
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
          command: [xdl, serve-tables]
          args:
            - {{ include "xdl.literal" (print "--checkpoint=" (include "xdl.output" $)) }}
            - --ps-hosts={{ $hosts }}
            - --task-index={{ $shard }}
            - --replica=$(REPLICA)
            - --listen=0.0.0.0:7000
            - --threads=$(CPUS)
          ports:
            - {name: grpc, containerPort: 7000}
          # It is ready while it holds the version that the serving pods serve.
          readinessProbe:
            grpc: {port: 7000}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            grpc: {port: 7000, service: liveness}
            timeoutSeconds: 10
            failureThreshold: 6
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $claim }}
            - {name: data, mountPath: /data, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if $claim }}
        - name: data
          persistentVolumeClaim: {claimName: {{ $claim | quote }}}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}-{{ $shard }}
  labels:
    {{- $labels | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- $labels | nindent 6 }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels:
    {{- include "xdl.tables" . | nindent 4 }}
spec:
  clusterIP: None
  # A replica becomes ready only once a serving pod has told it what to load.
  publishNotReadyAddresses: true
  selector:
    {{- include "xdl.tables" . | nindent 4 }}
  ports:
    - {name: grpc, port: 7000, appProtocol: kubernetes.io/h2c}
{{- end }}
