{{- define "xdl.serving" -}}
{{ include "xdl.selector" . }}
app.kubernetes.io/component: serving
{{- end }}
{{- if .Values.serving.enabled }}
{{- $name := print (include "xdl.name" .) "-serving" }}
{{- $role := .Values.serving }}
{{- $tokens := dict "XDL_TOKEN" (include "xdl.servingToken" .) }}
{{- if include "xdl.shards" . }}
{{- $_ := set $tokens "XDL_TABLES_TOKEN" (include "xdl.token" .) }}
{{- end }}
{{- $claim := include "xdl.claim" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels:
    {{- include "xdl.serving" . | nindent 4 }}
spec:
  {{- if not $role.autoscaling.enabled }}
  replicas: {{ $role.replicas }}
  {{- end }}
  # A pod is ready only once the run has a checkpoint.
  progressDeadlineSeconds: 86400
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "xdl.serving" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "xdl.serving" . | nindent 8 }}
        {{- with include "xdl.podLabels" (dict "root" . "role" $role) }}
        {{- trim . | nindent 8 }}
        {{- end }}
      {{- with $role.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- include "xdl.pod" (dict "root" . "role" $role) | nindent 6 }}
      containers:
        - {{ include "xdl.container" (dict "root" . "role" $role "tokens" $tokens) | indent 10 | trim }}
          command: [xdl, serve]
          args:
            - {{ include "xdl.literal" (print "--checkpoint=" (include "xdl.output" .)) }}
            - --watch={{ $role.watchSeconds }}
            - --http=0.0.0.0:8080
            - --grpc=0.0.0.0:8081
            - --threads=$(CPUS)
            - --client-timeout={{ $role.clientTimeoutSeconds | default 75 }}
            - --max-wait={{ $role.maxWaitSeconds | default 2 }}
            {{- if $role.insecure }}
            - --insecure
            {{- end }}
            {{- if include "xdl.shards" . }}
            - --ps-hosts={{ include "xdl.tableHosts" . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
            - {name: grpc, containerPort: 8081}
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            # Requests keep coming until every node has heard that the pod is leaving.
            preStop:
              sleep: {seconds: 5}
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
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels:
    {{- include "xdl.serving" . | nindent 4 }}
spec:
  type: {{ $role.serviceType }}
  selector:
    {{- include "xdl.serving" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, appProtocol: http}
    - {name: grpc, port: 8081, appProtocol: kubernetes.io/h2c}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels:
    {{- include "xdl.serving" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "xdl.serving" . | nindent 6 }}
{{- if $role.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}
  labels:
    {{- include "xdl.serving" . | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}}
  minReplicas: {{ $role.autoscaling.minReplicas }}
  maxReplicas: {{ $role.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ $role.autoscaling.cpuPercent }}}
{{- end }}
{{- end }}
