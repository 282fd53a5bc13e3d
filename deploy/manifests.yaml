# Generated from the chart by deploy/render-manifests. First make the pods' secret, and the clients':
#   kubectl create secret generic xdl-token --from-literal=token="$(openssl rand -hex 20)"
#   kubectl create secret generic xdl-serving-token --from-literal=token="$(openssl rand -hex 20)"
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: xdl-training
  labels:
    app.kubernetes.io/name: xdl
    app.kubernetes.io/instance: "xdl"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: xdl
      app.kubernetes.io/instance: "xdl"
      xdl/stage: training
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: xdl
              app.kubernetes.io/instance: "xdl"
              xdl/stage: training
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: xdl-serving
  labels:
    app.kubernetes.io/name: xdl
    app.kubernetes.io/instance: "xdl"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: xdl
      app.kubernetes.io/instance: "xdl"
      app.kubernetes.io/component: serving
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8080}, {port: 8081}]
      from: [{"podSelector":{}}]

---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: xdl-serving
  labels:
    app.kubernetes.io/name: xdl
    app.kubernetes.io/instance: "xdl"
    app.kubernetes.io/component: serving
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: xdl
      app.kubernetes.io/instance: "xdl"
      app.kubernetes.io/component: serving

---
apiVersion: v1
kind: ConfigMap
metadata:
  name: xdl-model-3bb6f0
  labels:
    app.kubernetes.io/name: xdl
    app.kubernetes.io/instance: "xdl"
immutable: true
data:
  model.toml: |
    name = "din"
  
    [data]
    train = "/usr/share/xdl/datasets/movielens/train.parquet"
    eval = "/usr/share/xdl/datasets/movielens/test.parquet"
    batch_size = 256
  
    [sparse]
    user_id = { dim = 16 }
    movie_id = { dim = 16 }
    genre = { dim = 16 }
    hist_movie_id = { share = "movie_id", pool = "none", max_length = 50 }
    hist_genre = { share = "genre", pool = "none", max_length = 50 }
  
    [layers.interest]
    type = "din_attention"
    query = ["movie_id", "genre"]
    keys = ["hist_movie_id", "hist_genre"]
  
    [layers.logit]
    type = "mlp"
    inputs = ["user_id", "movie_id", "genre", "interest"]
    units = [200, 80]
    output_units = 1
  
    [tasks.click]
    label = "liked"
  
    [optimizer]
    sparse = { type = "adagrad", lr = 0.05 }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: xdl
  labels:
    app.kubernetes.io/name: xdl
    app.kubernetes.io/instance: "xdl"
  annotations:
    # The checkpoints outlive the release.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: "10Gi"}

---
apiVersion: v1
kind: Service
metadata:
  name: xdl-serving
  labels:
    app.kubernetes.io/name: xdl
    app.kubernetes.io/instance: "xdl"
    app.kubernetes.io/component: serving
spec:
  type: ClusterIP
  selector:
    app.kubernetes.io/name: xdl
    app.kubernetes.io/instance: "xdl"
    app.kubernetes.io/component: serving
  ports:
    - {name: http, port: 8080, appProtocol: http}
    - {name: grpc, port: 8081, appProtocol: kubernetes.io/h2c}
---
apiVersion: v1
kind: Service
metadata:
  name: xdl-training
  labels:
    app.kubernetes.io/name: xdl
    app.kubernetes.io/instance: "xdl"
spec:
  clusterIP: None
  # A server is ready only once it has reached server 0.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: xdl
    app.kubernetes.io/instance: "xdl"
    xdl/stage: training
  ports:
    - {name: metrics, port: 9090}
    # A mesh passes on only the ports that a Service declares.
    - {name: grpc, port: 7000, appProtocol: tcp}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: xdl-serving
  labels:
    app.kubernetes.io/name: xdl
    app.kubernetes.io/instance: "xdl"
    app.kubernetes.io/component: serving
spec:
  replicas: 1
  # A pod is ready only once the run has a checkpoint.
  progressDeadlineSeconds: 86400
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: xdl
      app.kubernetes.io/instance: "xdl"
      app.kubernetes.io/component: serving
  template:
    metadata:
      labels:
        app.kubernetes.io/name: xdl
        app.kubernetes.io/instance: "xdl"
        app.kubernetes.io/component: serving
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: xdl
                  app.kubernetes.io/instance: "xdl"
      containers:
        - name: xdl
          image: "xdl:0.1.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources: {"requests":{"cpu":"250m","memory":"256Mi"}}
          env:
            - name: CPUS
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: XDL_TOKEN
              valueFrom:
                secretKeyRef: {name: "xdl-serving-token", key: token}
          command: [xdl, serve]
          args:
            - "--checkpoint=/data/run"
            - --watch=10
            - --http=0.0.0.0:8080
            - --grpc=0.0.0.0:8081
            - --threads=$(CPUS)
            - --client-timeout=75
            - --max-wait=2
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
            - {name: data, mountPath: /data, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: data
          persistentVolumeClaim: {claimName: "xdl"}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: xdl-server-3bb6f0
  labels:
    app.kubernetes.io/name: xdl
    app.kubernetes.io/instance: "xdl"
    app.kubernetes.io/component: server
spec:
  completionMode: Indexed
  completions: 1
  parallelism: 1
  backoffLimit: 20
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
        app.kubernetes.io/name: xdl
        app.kubernetes.io/instance: "xdl"
        app.kubernetes.io/component: server
        xdl/stage: training
    spec:
      restartPolicy: Never
      subdomain: xdl-training
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: xdl
                  app.kubernetes.io/instance: "xdl"
      containers:
        - name: xdl
          image: "xdl:0.1.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources: {"requests":{"cpu":"250m","memory":"256Mi"}}
          env:
            - name: CPUS
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: XDL_TOKEN
              valueFrom:
                secretKeyRef: {name: "xdl-token", key: token}
          command: [xdl-train]
          args:
            - --model=/etc/xdl/model.toml
            - "--output=/data/run"
            - --workers=2
            - --threads=$(CPUS)
            - --metrics=0.0.0.0:9090
            - --job-name=server
            - --ps-hosts=xdl-server-3bb6f0-0.xdl-training.$(NAMESPACE).svc:7000
            - --set=train.peer_timeout_seconds=7200
            - --listen=0.0.0.0:7000
            # The last Job's pods may still be saving.
            - --lock-timeout=120
          ports:
            - {name: metrics, containerPort: 9090}
            - {name: grpc, containerPort: 7000}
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
            - {name: data, mountPath: /data}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: model
          configMap: {name: xdl-model-3bb6f0}
        - name: data
          persistentVolumeClaim: {claimName: "xdl"}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: xdl-worker-3bb6f0
  labels:
    app.kubernetes.io/name: xdl
    app.kubernetes.io/instance: "xdl"
    app.kubernetes.io/component: worker
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 20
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
        app.kubernetes.io/name: xdl
        app.kubernetes.io/instance: "xdl"
        app.kubernetes.io/component: worker
        xdl/stage: training
    spec:
      restartPolicy: Never
      subdomain: xdl-training
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: xdl
                  app.kubernetes.io/instance: "xdl"
      containers:
        - name: xdl
          image: "xdl:0.1.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources: {"requests":{"cpu":"250m","memory":"512Mi"}}
          env:
            - name: CPUS
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: XDL_TOKEN
              valueFrom:
                secretKeyRef: {name: "xdl-token", key: token}
          command: [xdl-train]
          args:
            - --model=/etc/xdl/model.toml
            - "--output=/data/run"
            - --workers=2
            - --threads=$(CPUS)
            - --metrics=0.0.0.0:9090
            - --job-name=worker
            - --ps-hosts=xdl-server-3bb6f0-0.xdl-training.$(NAMESPACE).svc:7000
            - --set=train.peer_timeout_seconds=7200
          ports:
            - {name: metrics, containerPort: 9090}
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
            - {name: data, mountPath: /data}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: model
          configMap: {name: xdl-model-3bb6f0}
        - name: data
          persistentVolumeClaim: {claimName: "xdl"}
