# For the Strimzi cluster my-cluster, in its own namespace. Clients keep their KafkaUser certificates and ACLs.
# docs/recipes.md has the Kafka and KafkaUser resources that go with this.
config:
  listen: 0.0.0.0:9093
  tls:
    cert: /etc/penstock-secrets/penstock-tls/tls.crt
    key: /etc/penstock-secrets/penstock-tls/tls.key
    client_ca: /etc/penstock-secrets/my-cluster-clients-ca-cert/ca.crt
  upstream:
    brokers: [my-cluster-kafka-bootstrap:9093]
    tls: {ca: /etc/penstock-secrets/my-cluster-cluster-ca-cert/ca.crt}
    identity:
      tls:
        cert: /etc/penstock-secrets/penstock/user.crt
        key: /etc/penstock-secrets/penstock/user.key
    login:
      mode: reissue
      principals: ["User:CN=*"]
      issuer:
        cert: /etc/penstock-secrets/my-cluster-clients-ca-cert/ca.crt
        key: /etc/penstock-secrets/my-cluster-clients-ca/ca.key

service:
  brokerIds: [0, 1, 2, 3, 4, 5] # as in status.nodeIds of the brokers' KafkaNodePools

policies: |
  leases:
    - topic: ledger
