# Two shards with a replica each, the proxy and Prometheus, for trying things out.
# The passwords come from a file named .env; docs/install.md shows how to make it.
name: shardgate

x-mysql-environment: &mysql-environment
  MYSQL_ROOT_PASSWORD: ${ROOT_PASSWORD:?see docs/install.md}
  MYSQL_ROOT_HOST: localhost
  DB_PASSWORD: ${DB_PASSWORD:?see docs/install.md}
  REPLICATION_PASSWORD: ${REPLICATION_PASSWORD:?see docs/install.md}

x-mysql: &mysql
  image: mysql:8.4
  restart: unless-stopped
  healthcheck:
    test: [CMD, bash, /usr/local/bin/mysql-health.sh]
    interval: 5s
    timeout: 5s
    start_period: 3m

x-init: &init ./deploy/compose/mysql-init.sh:/docker-entrypoint-initdb.d/mysql-init.sh:ro
x-health: &health ./deploy/compose/mysql-health.sh:/usr/local/bin/mysql-health.sh:ro

# Replication is semi-synchronous: a primary commits only what its replica has received, and waits for that up to the
# longest time allowed, 49 days. The options are "loose", since the setup script installs their plugin only as its last step.
x-waits: &waits --loose-rpl-semi-sync-source-enabled=ON
x-wait-point: &wait-point --loose-rpl-semi-sync-source-wait-point=AFTER_SYNC
x-patience: &patience --loose-rpl-semi-sync-source-timeout=4294967295
x-acknowledges: &acknowledges --loose-rpl-semi-sync-replica-enabled=ON

services:
  s0:
    <<: *mysql
    command: [--server-id=10, --gtid-mode=ON, --enforce-gtid-consistency=ON, *waits, *wait-point, *patience]
    environment: {<<: *mysql-environment, SHARD_DATABASE: shop_0}
    volumes: [*init, *health, "s0:/var/lib/mysql"]

  # The relay log's default name has the host's in it, which changes with the container.
  s0-replica:
    <<: *mysql
    command: [--server-id=11, --gtid-mode=ON, --enforce-gtid-consistency=ON, --read-only=ON, --relay-log=relay, *acknowledges]
    environment: {<<: *mysql-environment, SHARD_DATABASE: shop_0, REPLICA_OF: "s0:3306"}
    volumes: [*init, *health, "s0-replica:/var/lib/mysql"]
    depends_on:
      s0: {condition: service_healthy}

  s1:
    <<: *mysql
    command: [--server-id=20, --gtid-mode=ON, --enforce-gtid-consistency=ON, *waits, *wait-point, *patience]
    environment: {<<: *mysql-environment, SHARD_DATABASE: shop_1}
    volumes: [*init, *health, "s1:/var/lib/mysql"]

  s1-replica:
    <<: *mysql
    command: [--server-id=21, --gtid-mode=ON, --enforce-gtid-consistency=ON, --read-only=ON, --relay-log=relay, *acknowledges]
    environment: {<<: *mysql-environment, SHARD_DATABASE: shop_1, REPLICA_OF: "s1:3306"}
    volumes: [*init, *health, "s1-replica:/var/lib/mysql"]
    depends_on:
      s1: {condition: service_healthy}

  # Its health check is in the Dockerfile.
  shardgate:
    build: .
    restart: unless-stopped
    read_only: true
    tmpfs: ["/tmp:size=2g,mode=1777"] # for cursors and for rows that a merge sets aside
    cap_drop: [ALL]
    stop_grace_period: 60s # longer than shutdown.drain_timeout
    environment:
      DB_PASSWORD: ${DB_PASSWORD:?see docs/install.md}
      APP_PASSWORD: ${APP_PASSWORD:?see docs/install.md}
      OPS_PASSWORD: ${OPS_PASSWORD:?see docs/install.md}
    # The folder, because a mounted file keeps its old content when an editor replaces it.
    volumes: ["./deploy/compose:/etc/shardgate:ro"]
    ports: ["127.0.0.1:3307:3307", "127.0.0.1:9307:9307"]
    depends_on:
      s0-replica: {condition: service_healthy}
      s1-replica: {condition: service_healthy}

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    volumes:
      - ./deploy/compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 5s
      timeout: 3s
      start_period: 30s

volumes:
  s0:
  s0-replica:
  s1:
  s1-replica:
  prometheus:
