# docs/kubernetes.md describes these, and values.schema.json checks them.

image:
  # No image is published. Build one, push it to your registry, and name it here.
  repository: muster
  # Empty is the chart's appVersion. A digest may follow: 0.1.0@sha256:...
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

scheduler:
  enabled: true
  # Without it: HOST:PORT of another release's, for servers that are in a job.
  address: ""

servers:
  # 0 runs none. More than 1 need a job.
  replicas: 0
  # Empty is one server that stands alone.
  job: ""
  # The job's workers, whose parameter servers these then are. With 0 it is a job of servers alone.
  workers: 0
  # More of docs/settings.md, such as MUSTER_ON_FAILURE. Workers must not state others.
  settings: {}
  # The number that `muster fl status` gives, to go on without servers that will not come back.
  recover: 0

  # The first federated instance, without "model". Empty leaves that to `muster fl new`.
  plan: {}
  # Its initial model: a file in a ConfigMap, which holds 1 MiB, or on a claim that every pod can read.
  model:
    configMap: ""
    claim: ""
    file: model.safetensors

  # The Secret with their certificate. Empty is their own name.
  secretName: ""
  # For cert-manager: other DNS names and IP addresses by which clients dial them.
  dnsNames: []
  ipAddresses: []

  service:
    type: ClusterIP
    annotations: {}
    externalTrafficPolicy: Local
  # Under networkPolicy, who may reach them as a client and as a worker. Empty is nobody.
  clientsFrom:
    - podSelector: {}
  workersFrom:
    - podSelector: {}

  # For each pod. Kubernetes does not let an upgrade change these two.
  storage:
    size: 10Gi
    className: ""
  # Keep it below the limit on memory.
  memoryBudget: 512M
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 1Gi}

tls:
  # The Secret with the scheduler's certificate. Empty is the scheduler's own name.
  secretName: ""
  # A ConfigMap with the authorities to trust, in place of the Secrets' ca.crt:
  # trustBundle: {configMap: muster-trust, key: ca.crt}
  certManager:
    # Has cert-manager write that Secret, and one for each caller.
    enabled: false
    # A private authority, which allows URI names. Without a name, the chart makes one.
    issuerRef:
      name: ""
      kind: Issuer
      group: cert-manager.io
    clusterDomain: cluster.local
    # Other DNS names and IP addresses by which nodes dial the scheduler.
    dnsNames: []
    ipAddresses: []
    # Each may also have a `job`, to which it is confined.
    callers:
      - {name: node, kind: node}
      - {name: admin, kind: admin}

# The policy file of docs/security.md. Without rules there is none. `rules` has no default, so that
# an upgrade that has lost its values can be told from one that empties the list.
policy: {}

relay:
  # Opens port 7472, for nodes that can only dial out.
  enabled: false
  # HOST:PORT, if nodes reach it otherwise than by the scheduler's host and port 7472.
  advertise: ""

# The scheduler's. Kubernetes does not let an upgrade change these two.
storage:
  size: 1Gi
  # Empty is the cluster's default.
  className: ""

service:
  type: ClusterIP
  annotations: {}
  # For the other types. Under Cluster, a NetworkPolicy sees a node's address, not the caller's.
  externalTrafficPolicy: Local

networkPolicy:
  enabled: true
  # Who may reach the scheduler and the relay: every pod of this namespace. Empty is nobody.
  from:
    - podSelector: {}
  # Who may reach the ops port, besides the kubelet. Empty is nobody.
  opsFrom: []

log:
  level: info
  format: text

# The scheduler grows by about 60 KB a node. Its loop and the relay are a thread each, so this CPU
# limit does not hold up heartbeats.
resources:
  requests: {cpu: 250m, memory: 256Mi}
  limits: {cpu: "2", memory: 1Gi}

# Where a platform gives each namespace its own ids, set these three to null.
podSecurityContext:
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532

# These are for every pod.
podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
