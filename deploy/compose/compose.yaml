# One Kafka broker with Penstock in front. Clients on this machine use 127.0.0.1:19092.
#
#   export PENSTOCK_TOKEN=$(openssl rand -hex 16)
#   docker compose up --build
services:
  kafka:
    image: apache/kafka:4.4.0
    # No published port and a network of its own: the only way in is through the proxy.
    networks: [brokers]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0

  penstock:
    build: ../..
    depends_on: [kafka]
    networks: [brokers, default]
    environment:
      PENSTOCK_TOKEN: ${PENSTOCK_TOKEN:?set PENSTOCK_TOKEN to 16 or more characters}
    ports:
      - 127.0.0.1:19092:19092 # bootstrap
      - 127.0.0.1:19094:19094 # broker 1
      - 127.0.0.1:19080:19080 # HTTP
    volumes:
      # The folder and not the file, which an editor would replace unseen.
      - ./config:/etc/penstock:ro
    read_only: true
    cap_drop: [ALL]
    stop_grace_period: 25s # over drain.timeout

networks:
  brokers:
    internal: true
