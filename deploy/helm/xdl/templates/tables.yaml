{{- define "xdl.tables" -}}
{{ include "xdl.selector" . }}
app.kubernetes.io/component: tables
{{- end }}
{{- define "xdl.tableHosts" -}}
{{- $name := print (include "xdl.name" .) "-tables" }}
{{- range until (int .Values.serving.tables.replicas) }}
{{- if . }},{{ end }}{{ $name }}-{{ . }}.{{ $name }}.$(NAMESPACE).svc:7000
{{- end }}
{{- end }}
{{- if and .Values.serving.enabled .Values.serving.tables.replicas }}
{{- $name := print (include "xdl.name" .) "-tables" }}
{{- $role := .Values.serving.tables }}
{{- $tokens := dict "XDL_TABLES_TOKEN" (include "xdl.token" .) }}
{{- $claim := include "xdl.claim" . -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels:
    {{- include "xdl.tables" . | nindent 4 }}
spec:
  serviceName: {{ $name }}
  replicas: {{ $role.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "xdl.tables" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "xdl.tables" . | nindent 8 }}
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
            - name: RANK
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
          command: [xdl, serve-tables]
          args:
            - {{ include "xdl.literal" (print "--checkpoint=" (include "xdl.output" .)) }}
            - --ps-hosts={{ include "xdl.tableHosts" . }}
            - --task-index=$(RANK)
            - --listen=0.0.0.0:7000
            - --threads=$(CPUS)
          ports:
            - {name: grpc, containerPort: 7000}
          # It restores its share when a serving pod asks, and that pod is ready once all have.
          readinessProbe:
            grpc: {port: 7000}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            grpc: {port: 7000}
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
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels:
    {{- include "xdl.tables" . | nindent 4 }}
spec:
  clusterIP: None
  # No other pod has this share, so hiding a slow one helps nobody.
  publishNotReadyAddresses: true
  selector:
    {{- include "xdl.tables" . | nindent 4 }}
  ports:
    - {name: grpc, port: 7000, appProtocol: kubernetes.io/h2c}
{{- end }}
