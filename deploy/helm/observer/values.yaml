image:
  # No image is published: build one and push it to your registry. See docs/deploy.md.
  repository: localhost/observer
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The config file, in TOML. A change restarts the pods. For example:
#   config: |
#     [histogram.prepare]
#     buckets = [1, 5, 30, 180]
config: ""

# More flags for `observer serve`.
extraArgs: []

# false: only the capabilities that are needed, each explained in templates/_security.tpl.
# true: a privileged container, for nodes whose security policy refuses that.
privileged: false

# Unless `privileged`. CRI-O's default profile may forbid bpf() and perf_event_open: there, use
# Unconfined, or Localhost with a localhostProfile that allows them.
seccompProfile:
  type: RuntimeDefault

# The pod gets no token. The account is for policies that admit pods by it.
serviceAccount:
  create: true
  # If empty, that of the DaemonSet; or without `create`, the namespace's default account.
  name: ""

# true on OpenShift: lets the service account use the `privileged` SecurityContextConstraints.
openshift: false

# The kubelet's podLogsDir, whose folders have the names of pods.
podLogsDir: /var/log/pods

# Mounts the node's /etc/passwd, which must exist. Without it, users are known only by their uids.
userNames: false

# true if any node has Linux 5.10, as with Amazon Linux 2 and Debian 11. It grants SYS_RESOURCE.
linux510: false

profile:
  # Serves on-CPU profiles under /debug, and grants the capabilities that profiles need.
  # Nodes need kernel.perf_event_paranoid at 2 or less, or else `privileged`.
  enabled: false
  # A Secret with the files that [profile.push] in `config` names. It is mounted at /etc/observer/push.
  pushSecretName: ""

history:
  # Records what happened, for `observer report`. [history] in `config` sets its size: 1 GiB by default.
  enabled: true
  # A folder on each node. It stays when the chart is removed.
  hostPath: /var/lib/observer-history

details:
  # Grants the capabilities that [details] in `config` needs.
  enabled: false

web:
  port: 10091
  # A Secret that holds web.yml, for TLS and basic auth, and the files that web.yml names.
  # It is mounted at /etc/observer/web.
  secretName: ""
  # https if web.yml turns TLS on.
  scheme: http

resources:
  requests:
    cpu: 10m
    memory: 64Mi
  # No CPU limit: a throttled observer falls behind just when the node is busiest.
  # With the default config it stays under 256Mi, besides the kernel's maps.
  limits:
    memory: 512Mi

# These two need the Prometheus Operator.
podMonitor:
  enabled: false
  labels: {}
  interval: 15s
  # More keys for the endpoint, such as tlsConfig and basicAuth.
  endpoint: {}
prometheusRule:
  enabled: false
  labels: {}

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
tolerations:
  - operator: Exists
updateStrategy:
  type: RollingUpdate
  rollingUpdate:
    maxUnavailable: 10%
