upstream: {brokers: [127.0.0.1:9092]}
blocked_clients: [legacy-app]
