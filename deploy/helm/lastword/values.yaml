image:
  # Required: where you pushed an image built from deploy/docker.
  repository: ""
  # By default the chart's appVersion, followed by -cuda if gpu.enabled.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Not used if autoscaling.enabled.
replicas: 2

models:
  # A volume that holds a built repository, such as {persistentVolumeClaim: {claimName: models}}.
  # It is mounted read-only, and `pull` is then not used.
  volume: {}
  # Otherwise each pod builds these before it starts. A hub id needs a whole commit as its `revision`, so that
  # all pods get the same weights. An entry may also have `precision`, `adapter` with `adapterRevision`, and
  # `config`, the text of its config.pbtxt.
  pull:
    - name: smollm2
      source: HuggingFaceTB/SmolLM2-360M-Instruct
      revision: a10cc1512eabd3dde888204e902eca88bddb4951
  # A Secret whose entry `token` opens gated or private models.
  hubTokenSecret: ""

drain:
  # How long a pod that is stopping goes on accepting calls, while its removal reaches proxies and clients.
  delaySeconds: 10
  # After that, how long answers have to finish.
  seconds: 25

# Clients reconnect this often, and so find new pods. 0 means never, or under mutual TLS 60.
maxConnectionAgeSeconds: 300
logFormat: json

keys:
  # Secrets whose entry `keys` has one key a line. With neither apiSecret nor tls.clientCaSecret, the chart
  # generates a key in the Secret NAME-generated-key.
  apiSecret: ""
  adminSecret: ""
  # Generates none, so that whatever reaches a pod is served. Only where a mesh's policy decides who does.
  guardedByMesh: false

tls:
  # A Secret with tls.crt and tls.key.
  secret: ""
  # A Secret with ca.crt. Clients then need a certificate that it signed.
  clientCaSecret: ""

# Further flags of `lastword serve`, and further environment variables in Kubernetes' format.
extraArgs: []
extraEnv: []

# The server starts one thread for each whole core of its CPU limit; with no limit, for each of the node's.
resources:
  requests: { cpu: 4, memory: 4Gi }
  limits: { cpu: 4, memory: 4Gi }

gpu:
  # Gives each pod one NVIDIA GPU.
  enabled: false
  runtimeClassName: ""

service:
  type: ClusterIP
  port: 8001
  annotations: {}

# The HTTP dialects and the playground, behind a Service of the same type named NAME-http.
http:
  enabled: false
  port: 8080
  corsOrigins: []

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# Needs the pods' gauges in the custom metrics API. ../prometheus-adapter.yaml puts them there.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  # Average requests for each pod. Queues are empty whenever there are enough pods, so alone they would
  # shrink a busy fleet; the running requests hold it up. Keep `running` below the models' max_batch_size.
  queued: 4
  running: 24

# A PodMonitor for the Prometheus operator. The pods have prometheus.io annotations in any case.
podMonitor:
  enabled: false
  labels: {}

# A sidecar that outlasts the drain, and rules that keep a session on one pod, balance other calls and retry refusals.
istio:
  enabled: false

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
