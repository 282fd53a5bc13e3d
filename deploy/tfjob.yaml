# The quick start's model under Kubeflow's training operator, which gives each pod its role and its
# peers in TF_CONFIG. Name your own image and bucket, and first make the secret:
#   kubectl create secret generic xdl-tfjob --from-literal=XDL_TOKEN="$(openssl rand -hex 20)" \
#     --from-literal=AWS_ACCESS_KEY_ID=... --from-literal=AWS_SECRET_ACCESS_KEY=...
apiVersion: kubeflow.org/v1
kind: TFJob
metadata:
  name: din
spec:
  tfReplicaSpecs:
    PS:
      replicas: 2
      # A pod that was stopped or killed is replaced, and exit codes 1 and 2 fail the job.
      restartPolicy: ExitCode
      template:
        spec:
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: tensorflow
              image: xdl:0.1.0
              command: [xdl-train]
              args:
                - --model=/usr/share/xdl/models/din.toml
                - --output=s3://lab/runs/din-tfjob
                - --threads=1
                - --listen=0.0.0.0:2222
              envFrom:
                - secretRef: {name: xdl-tfjob}
              ports:
                - {name: tfjob-port, containerPort: 2222}
              resources:
                requests: {cpu: 250m, memory: 512Mi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
    Worker:
      replicas: 2
      # A pod that was stopped or killed is replaced, and exit codes 1 and 2 fail the job.
      restartPolicy: ExitCode
      template:
        spec:
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: tensorflow
              image: xdl:0.1.0
              command: [xdl-train]
              args:
                - --model=/usr/share/xdl/models/din.toml
                - --output=s3://lab/runs/din-tfjob
                - --threads=1
              envFrom:
                - secretRef: {name: xdl-tfjob}
              ports:
                - {name: tfjob-port, containerPort: 2222}
              resources:
                requests: {cpu: 250m, memory: 512Mi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
