# Required: an image built from deploy/Dockerfile, with its tag or digest.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# The number of pods.
replicas: 2

# Watch etcd from beside it: no client port, no Service for clients, and nothing
# is refused. One replica is enough.
watchOnly: false

# A PersistentVolumeClaim for data_dir, so that the week's figures outlive the
# pod. It needs replicas: 1, and the old pod then stops before the new one starts.
dataClaim: ""

# quotaproxy's configuration file. The chart sets the listeners, data_dir,
# replicas and every path. A change of rules reloads; others roll the pods.
config:
  etcd:
    endpoints: []  # required
  quotas: []

# Names of Secrets in the release's namespace. Only the listed keys are mounted.
secrets:
  server: ""         # tls.crt, tls.key: served to clients; must name the Service
  clientCA: ""       # ca.crt: demand client certificates from this CA
  etcdCA: ""         # ca.crt: verifies etcd
  etcdClient: ""     # tls.crt, tls.key: the proxy's own; set config.etcd.forward.identity too
  etcdPassword: ""   # password: for config.etcd.username
  forwardClient: ""  # tls.crt, tls.key, with no CN: for identity "none"
  forwardCerts: ""   # CN.crt and CN.key for each client: for identity "client"
  kubeconfig: ""     # kubeconfig: points config.apiserver at another cluster
  webhook: ""        # tls.crt, tls.key: must name RELEASE-webhook.NAMESPACE.svc

service:
  type: ClusterIP
  port: 2379
  annotations: {}

# Warnings and a 403 in kubectl. Needs config.apiserver and secrets.webhook.
webhook:
  enabled: false
  caBundle: ""     # the PEM of the CA behind secrets.webhook, or
  annotations: {}  # annotations that have it injected
  # Besides the system namespaces and the release's own.
  exceptNamespaces: []

# The admin port has no login and shows every tenant's key names, so by default
# only the kubelet and "kubectl port-forward" reach it. Each list holds peers as
# in a NetworkPolicy's "from".
networkPolicy:
  enabled: true
  clientsFrom: []  # empty is everyone
  webhookFrom: []  # empty is everyone
  adminFrom: []    # empty is no one

# For the Prometheus operator. Name Prometheus in networkPolicy.adminFrom.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# No memory limit: the ledger grows with the number of keys in etcd.
resources:
  requests: {cpu: 100m, memory: 128Mi}

# A pod needs 5 s, then shutdown_timeout, then time to save its checkpoint.
terminationGracePeriodSeconds: 30
priorityClassName: ""
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
