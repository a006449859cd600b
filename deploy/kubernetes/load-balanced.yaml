# Three proxies behind one load balancer, with every broker on one port by SNI.
# Point kafka.example.com and *.kafka.example.com at the Service, and create:
#   Secret penstock-tls      tls.crt and tls.key, for both of those names
#   Secret penstock-secrets  cluster-ca.crt, password, operator-token, metrics-token
apiVersion: v1
kind: ConfigMap
metadata:
  name: penstock
  namespace: kafka
data:
  penstock.yaml: |
    listen: 0.0.0.0:9093
    advertise: kafka.example.com
    sni: {broker_host: "b{id}.kafka.example.com"}
    tls: {cert: /etc/penstock-tls/tls.crt, key: /etc/penstock-tls/tls.key}
    upstream:
      brokers: [kafka-bootstrap.kafka.svc:9093]
      tls: {ca: /etc/penstock-secrets/cluster-ca.crt}
      identity:
        sasl: {mechanism: SCRAM-SHA-512, username: penstock, password_file: /etc/penstock-secrets/password}
    admin:
      listen: 0.0.0.0:19080
      tls: {cert: /etc/penstock-tls/tls.crt, key: /etc/penstock-tls/tls.key}
      tokens:
        - {name: operator, token_file: /etc/penstock-secrets/operator-token, role: admin}
        - {name: prometheus, token_file: /etc/penstock-secrets/metrics-token, role: read}
    drain: {delay: 10s, timeout: 20s}
    log: {format: json}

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
  name: penstock
  namespace: kafka
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: penstock}
  template:
    metadata:
      labels: {app.kubernetes.io/name: penstock}
    spec:
      terminationGracePeriodSeconds: 35 # over drain.delay plus drain.timeout
      automountServiceAccountToken: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: penstock}
      containers:
        - name: penstock
          image: penstock:local # built from the Dockerfile
          ports:
            - {name: kafka, containerPort: 9093}
            - {name: admin, containerPort: 19080}
          readinessProbe:
            httpGet: {path: /readyz, port: admin, scheme: HTTPS}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin, scheme: HTTPS}
            failureThreshold: 6
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          # No subPath: Kubernetes never updates such a mount, so nothing would reload.
          volumeMounts:
            - {name: config, mountPath: /etc/penstock}
            - {name: tls, mountPath: /etc/penstock-tls}
            - {name: secrets, mountPath: /etc/penstock-secrets}
      volumes:
        - {name: config, configMap: {name: penstock}}
        - {name: tls, secret: {secretName: penstock-tls}}
        - {name: secrets, secret: {secretName: penstock-secrets}}
---
apiVersion: v1
kind: Service
metadata:
  name: penstock
  namespace: kafka
spec:
  type: LoadBalancer
  # Keeps clients' addresses, which limits and leases go by.
  externalTrafficPolicy: Local
  selector: {app.kubernetes.io/name: penstock}
  ports:
    - {name: kafka, port: 9093, targetPort: kafka}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: penstock
  namespace: kafka
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: penstock}
