{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "xdl.name" . }}-training
  labels:
    {{- include "xdl.selector" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "xdl.selector" . | nindent 6 }}
      xdl/stage: training
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              {{- include "xdl.selector" . | nindent 14 }}
              xdl/stage: training
      {{- if include "xdl.opensAllReduce" . }}
      ports: [{port: 7000}]
      {{- end }}
    {{- with .Values.networkPolicy.metricsFrom }}
    - ports: [{port: 9090}]
      from: {{ toJson . }}
    {{- end }}
{{- if include "xdl.opensAllReduce" . }}
---
# torch.distributed chooses its own ports, and takes no token.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "xdl.name" . }}-all-reduce
  labels:
    {{- include "xdl.selector" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "xdl.selector" . | nindent 6 }}
      app.kubernetes.io/component: worker
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              {{- include "xdl.selector" . | nindent 14 }}
              app.kubernetes.io/component: worker
{{- end }}
{{- if .Values.serving.enabled }}
{{- if and (ne .Values.serving.serviceType "ClusterIP") (eq (toJson .Values.networkPolicy.servingFrom) `[{"podSelector":{}}]`) }}
{{- fail "networkPolicy.servingFrom lets in this namespace only, which would shut serving.serviceType's callers out: add their ipBlock to it" }}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "xdl.name" . }}-serving
  labels:
    {{- include "xdl.selector" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "xdl.serving" . | nindent 6 }}
  policyTypes: [Ingress]
  {{- with .Values.networkPolicy.servingFrom }}
  ingress:
    - ports: [{port: 8080}, {port: 8081}]
      from: {{ toJson . }}
  {{- end }}
{{- if include "xdl.shards" . }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "xdl.name" . }}-tables
  labels:
    {{- include "xdl.selector" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "xdl.tables" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 7000}]
      from:
        - podSelector:
            matchLabels:
              {{- include "xdl.serving" . | nindent 14 }}
        # A replica copies from another what storage no longer has.
        - podSelector:
            matchLabels:
              {{- include "xdl.tables" . | nindent 14 }}
{{- end }}
{{- end }}
{{- end }}
