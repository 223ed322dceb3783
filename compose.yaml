# A trial on one machine: `docker compose up --build`, then open http://127.0.0.1:3000
name: tailrace

x-tailrace: &tailrace
  build: .
  # On Kafka's network, 127.0.0.1:9092 is the broker, as it is on the host. So the topology needs no change.
  network_mode: service:kafka
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    kafka: {condition: service_healthy}

services:
  kafka:
    image: apache/kafka:4.3.1
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://0.0.0.0:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://127.0.0.1:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-cluster.sh, cluster-id, --bootstrap-server, "127.0.0.1:9092"]
      interval: 10s
      timeout: 20s
      retries: 12

  # Creates the input topics, and sends 50,000 flights over 17 minutes.
  feed:
    <<: *tailrace
    command: [feed, /topologies/flights.yaml, /data/flights.csv.gz, --rate, "50"]
    volumes:
      - ./topologies:/topologies:ro
      - ./workers/tailrace/data:/data:ro

  worker:
    <<: *tailrace
    command: [run, /topologies/flights.yaml, --metrics, "0.0.0.0:9464"]
    restart: on-failure # It stops if it starts before the topics exist.
    stop_grace_period: 1m
    environment:
      XDG_STATE_HOME: /var/lib # The state key is made in the volume below.
    volumes:
      - ./topologies:/topologies:ro
      - state-key:/var/lib/tailrace

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./docker/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./helm/tailrace/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro

  grafana:
    image: grafana/grafana:11.6.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      # Anyone who reaches it can look, and there is no account to take over.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_DISABLE_LOGIN: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/tailrace.json
    volumes:
      - ./docker/grafana/datasource.yaml:/etc/grafana/provisioning/datasources/tailrace.yaml:ro
      - ./docker/grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/tailrace.yaml:ro
      - ./helm/tailrace/files/dashboard.json:/dashboards/tailrace.json:ro

volumes:
  state-key: {}
