# docs/kubernetes.md describes these, and values.schema.json checks them.

image:
  # No image is published. Build one, push it to your registry, and name it here.
  repository: muster
  # Empty is the chart's appVersion. A digest may follow: 0.1.0@sha256:...
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

tls:
  # The Secret with the scheduler's certificate. Empty is the scheduler's own name.
  secretName: ""
  certManager:
    # Has cert-manager write that Secret, and one for each caller.
    enabled: false
    # A private authority, which allows URI names and supplies ca.crt.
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

# The policy file of docs/security.md. Without rules there is none.
policy:
  rules: []

relay:
  # Opens port 7472, for nodes that can only dial out.
  enabled: false
  # HOST:PORT, if nodes reach it otherwise than by the scheduler's host and port 7472.
  advertise: ""

# Kubernetes does not let an upgrade change these two.
storage:
  size: 1Gi
  # Empty is the cluster's default.
  className: ""

service:
  type: ClusterIP
  annotations: {}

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

podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
