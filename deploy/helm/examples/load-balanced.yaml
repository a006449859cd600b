# Three proxies behind one load balancer, with every broker on one port by SNI. Clients' SASL passes through.
# Point kafka.example.com and *.kafka.example.com at the Service, and put both names in penstock-tls.
service:
  type: LoadBalancer

config:
  listen: 0.0.0.0:9093
  advertise: kafka.example.com
  sni: {broker_host: "b{id}.kafka.example.com"}
  tls: &certificate
    cert: /etc/penstock-secrets/penstock-tls/tls.crt
    key: /etc/penstock-secrets/penstock-tls/tls.key
  upstream:
    brokers: [kafka-bootstrap.kafka.svc:9093]
    tls: {ca: /etc/penstock-secrets/penstock-kafka/cluster-ca.crt}
    identity:
      sasl: {mechanism: SCRAM-SHA-512, username: penstock, password_file: /etc/penstock-secrets/penstock-kafka/password}
  admin:
    tls: *certificate

policies: |
  leases:
    - topic: ledger
  subscriptions:
    - group: billing
      type: exclusive
  sow:
    - name: orders.sow
      source: orders
      key: [/id]
      max_memory_bytes: 512MiB

brokerNetworkPolicy:
  enabled: true
  namespace: kafka
  podLabels: {app.kubernetes.io/name: kafka}
  extraIngress:
    # A network policy sees pods, not containers: this admits the application
    # beside a sidecar too. Leave it out if applications are not trusted.
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: billing}
          podSelector:
            matchLabels: {penstock-sidecar: "true"}
      ports:
        - {protocol: TCP, port: 9093}

monitoring:
  podMonitor:
    enabled: true
    tlsConfig: {serverName: kafka.example.com}
  alerts: {enabled: true}
  dashboard: {enabled: true}
