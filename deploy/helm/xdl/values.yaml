image:
  # Build it from deploy/Dockerfile, and push it where the cluster can pull it.
  repository: xdl
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The model file's text: --set-file model=my.toml. The default reads data that is in the image.
model: |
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

# Keys that replace the model file's, as xdl-train's --set does: --set set.train.epochs=2.
set: {}

# The run's folder: a URL such as s3://bucket/runs/din. By default /data/run, on the volume.
output: ""

# Another run, as a URL or a path under /data, whose weights this one begins with.
initFrom: ""
# Globs of its tables, layers and features that start afresh, or are dropped.
reset: []

# Mounted at /data in every pod, unless `output` is a URL and there is no existingClaim.
volume:
  existingClaim: ""
  # With ReadWriteOnce all pods share one node. ReadWriteMany lets them spread.
  accessMode: ReadWriteOnce
  size: 10Gi
  storageClass: ""

# For every pod, such as AWS_REGION and AWS_ENDPOINT_URL. Keep credentials in envSecret.
env: {}
# A Secret whose keys all become variables, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
envSecret: ""
# One that exists, for a cloud's workload identity.
serviceAccountName: ""
# For every pod, such as azure.workload.identity/use: "true". Each role's podLabels add to them.
podLabels: {}

training:
  enabled: true
  # Raise it to start the Jobs again after a failure. They resume from the last checkpoint.
  attempt: 1
  # How many pods of a role may crash or be killed. Deletions and evictions do not count.
  backoffLimit: 20
  # How long the others wait for a pod to be replaced. It overrides the model file, but not `set`.
  peerTimeoutSeconds: 7200
  # A Secret with the key `token`, by which the pods know each other. By default one is generated.
  tokenSecret: ""
  # As envSecret, for the training pods alone, such as Kafka's password.
  envSecret: ""

# Each role computes on as many threads as it requests CPUs, rounded up.
servers:
  replicas: 1
  resources:
    requests: {cpu: 250m, memory: 256Mi}
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

workers:
  replicas: 2
  # With 1, each worker has an nvidia.com/gpu, tolerates that taint, and trains with train.device = "cuda".
  # The image must be the Dockerfile's target `torch`.
  gpus: 0
  # Lets PyTorch's workers average their gradients with no token, on a network that you trust.
  # With `gpus` they do so anyway, as long as networkPolicy is enabled.
  insecure: false
  resources:
    requests: {cpu: 250m, memory: 512Mi}
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

# With a schedule, a CronJob takes the place of the servers' and workers' Jobs. Each time, its one pod
# learns the files of data.train that are new. It holds all tables, and has workers.replicas workers.
daily:
  # In cron's format, such as "0 3 * * *".
  schedule: ""
  timeZone: Etc/UTC
  # With true, the day after one that the gate has held back goes back to the last model that passed,
  # and never learns the files that the gate suspects, even if they were right.
  rollBack: false
  resources:
    requests: {cpu: 250m, memory: 512Mi}
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

serving:
  enabled: true
  replicas: 1
  watchSeconds: 10
  # A Secret with the key `token`, which clients must then send. By default NAME-serving-token is generated.
  tokenSecret: ""
  # Asks clients for no token, on a network that you trust.
  insecure: false
  # When an idle or slow connection is closed. Keep it above the idle timeout of a load balancer in front.
  clientTimeoutSeconds: 75
  # How long a request may wait for a thread.
  maxWaitSeconds: 2
  serviceType: ClusterIP
  # Replaces `replicas`, and needs the cluster's metrics server.
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 10
    cpuPercent: 60
  resources:
    requests: {cpu: 250m, memory: 256Mi}
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  # Read-only servers that share the tables, for a model that is larger than one machine.
  tables:
    # With 0, each serving pod holds all tables itself.
    shards: 0
    # With 2, any one pod may be lost or replaced and no request fails. Each holds its whole shard.
    replicasPerShard: 2
    resources:
      requests: {cpu: 250m, memory: 256Mi}
    podLabels: {}
    podAnnotations: {}
    nodeSelector: {}
    tolerations: []

# The training ports are open only to the release's training pods, and the tables to its serving pods and each other.
networkPolicy:
  enabled: true
  # Who may call the serving pods, as a NetworkPolicy's `from`. By default, this namespace.
  servingFrom:
    - podSelector: {}
  # Who may read the training pods' metrics. By default, nobody.
  metricsFrom: []
