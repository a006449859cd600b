# A proxy in the application's own pod, which bootstraps from 127.0.0.1:19092.
# It needs Kubernetes 1.29 or later, and:
#   Secret penstock-secrets  cluster-ca.crt, password, metrics-token
apiVersion: v1
kind: ConfigMap
metadata:
  name: penstock-sidecar
  namespace: billing
data:
  penstock.yaml: |
    listen: 127.0.0.1:19092
    loops: 1
    limits: {max_frame_bytes: 64MiB, max_buffered_bytes: 128MiB}
    upstream:
      brokers: [kafka-bootstrap.kafka.svc:9093]
      tls: {ca: /etc/penstock-secrets/cluster-ca.crt}
      identity:
        sasl: {mechanism: SCRAM-SHA-512, username: penstock, password_file: /etc/penstock-secrets/password}
    admin:
      listen: 0.0.0.0:19080 # the kubelet probes the pod's address
      tokens:
        - {name: prometheus, token_file: /etc/penstock-secrets/metrics-token, role: read}
    cluster:
      roles: [] # the shared proxies hold the tables and run the jobs
    drain: {timeout: 10s}
    log: {format: json}

    # The same policies as on every other proxy of the deployment.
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
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing
  namespace: billing
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: billing}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: billing
        penstock-sidecar: "true" # for brokerNetworkPolicy in helm/examples/load-balanced.yaml
    spec:
      terminationGracePeriodSeconds: 40 # the application stops first, then the proxy drains
      initContainers:
        - name: penstock
          image: penstock:local # or the image that you pushed
          restartPolicy: Always # starts before the application, and stops after it
          ports:
            - {name: admin, containerPort: 19080}
          startupProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 1
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /etc/penstock}
            - {name: secrets, mountPath: /etc/penstock-secrets}
      containers:
        - name: billing
          image: billing:local
          env:
            - {name: KAFKA_BOOTSTRAP_SERVERS, value: "127.0.0.1:19092"}
      volumes:
        - {name: config, configMap: {name: penstock-sidecar}}
        - {name: secrets, secret: {secretName: penstock-secrets}}
