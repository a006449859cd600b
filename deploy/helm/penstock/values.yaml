# The proxy's settings, as in docs/configuration.md. A change here replaces the pods, one at a time.
# Ports, probes and the grace period follow from them.
#
# A path /etc/penstock-secrets/NAME/KEY, here or in policies, mounts that key of the Secret NAME.
# Name secrets that way, since this text goes into a ConfigMap.
config:
  listen: 0.0.0.0:9092
  # advertise is the Service's name within the cluster, unless it is set here.
  upstream:
    brokers: [kafka:9092]
  admin:
    listen: 0.0.0.0:19080
    tokens:
      - {name: operator, token_file: /etc/penstock-secrets/penstock-tokens/operator, role: admin}
  drain: {delay: 10s, timeout: 20s}
  log: {format: json}

# The rest of the config, as text: leases, subscriptions, sow and the like. Running pods reload it.
# Helm would sort the keys of a mapping and read "on" as true; text stays as it is written.
policies: ""

# More text files beside the config, by name, such as templates or krb5.conf. Running pods reload them.
files: {}

image:
  repository: penstock
  tag: "" # the chart's appVersion
  digest: "" # in place of the tag
  pullPolicy: IfNotPresent
imagePullSecrets: []

fullnameOverride: ""
replicas: 3
resources:
  requests: {cpu: "1", memory: 2Gi}
  limits: {memory: 2Gi}

service:
  type: ClusterIP
  # Without config.sni, each broker needs a port. List every node id, and those of brokers to come.
  brokerIds: [0, 1, 2, 3]
  # For a LoadBalancer. Local keeps clients' addresses, which limits and leases go by.
  externalTrafficPolicy: Local
  loadBalancerClass: ""
  loadBalancerSourceRanges: []
  annotations: {}

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# A client that reaches a broker directly is under none of Penstock's policies. This admits only
# the proxies and other brokers. Network policies add up, so remove any that opens the brokers to all.
brokerNetworkPolicy:
  enabled: false
  namespace: "" # the release's
  podLabels: {} # of the brokers
  ports: [] # those of config.upstream.brokers
  extraIngress: [] # rules for the brokers' operator, controllers and monitoring, or for sidecars

monitoring:
  # These two need the Prometheus Operator.
  podMonitor:
    enabled: false
    labels: {}
    interval: 30s
    token: /etc/penstock-secrets/penstock-tokens/prometheus # joins config.admin.tokens, with role read
    tlsConfig: {} # with config.admin.tls: serverName, and ca unless it is a public one
  alerts:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

serviceAccount:
  name: "" # an existing one; otherwise the chart makes one, with no rights
  annotations: {} # such as eks.amazonaws.com/role-arn

env: []
envFrom: []
extraVolumes: []
extraVolumeMounts: []
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
topologyKeys: [kubernetes.io/hostname, topology.kubernetes.io/zone] # to spread the pods over
priorityClassName: ""
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
