# Forebay in front of a six-node Redis Cluster, with Prometheus and Grafana: docker compose up --build
name: forebay

x-redis: &redis
  image: redis:8
  command: >-
    redis-server --cluster-enabled yes --cluster-node-timeout 5000
    --appendonly yes --appendfsync everysec
  volumes: [/data]
  healthcheck:
    test: [CMD, redis-cli, ping]
    interval: 1s
    retries: 30

services:
  # Nodes remember each other by address, so theirs are fixed.
  redis-1: { <<: *redis, networks: { default: { ipv4_address: 172.29.63.11 } } }
  redis-2: { <<: *redis, networks: { default: { ipv4_address: 172.29.63.12 } } }
  redis-3: { <<: *redis, networks: { default: { ipv4_address: 172.29.63.13 } } }
  redis-4: { <<: *redis, networks: { default: { ipv4_address: 172.29.63.14 } } }
  redis-5: { <<: *redis, networks: { default: { ipv4_address: 172.29.63.15 } } }
  redis-6: { <<: *redis, networks: { default: { ipv4_address: 172.29.63.16 } } }

  create-cluster:
    image: redis:8
    entrypoint: [sh, /create-cluster.sh]
    command:
      - 172.29.63.11:6379
      - 172.29.63.12:6379
      - 172.29.63.13:6379
      - 172.29.63.14:6379
      - 172.29.63.15:6379
      - 172.29.63.16:6379
    volumes: [./deploy/compose/create-cluster.sh:/create-cluster.sh:ro]
    depends_on:
      redis-1: &healthy { condition: service_healthy }
      redis-2: *healthy
      redis-3: *healthy
      redis-4: *healthy
      redis-5: *healthy
      redis-6: *healthy

  forebay:
    build: .
    image: forebay
    environment:
      FOREBAY_CONFIG: /etc/forebay/forebay.toml
      FOREBAY_LISTEN: 0.0.0.0:6380
      FOREBAY_UPSTREAM: redis://redis-1,redis://redis-2,redis://redis-3
      # A published port is not loopback to Forebay, so the dashboard asks for this.
      FOREBAY_ADMIN_TOKEN: ${FOREBAY_ADMIN_TOKEN:-demo}
    volumes: [./config.example.toml:/etc/forebay/forebay.toml:ro]
    ports: ["127.0.0.1:6380:6380", "127.0.0.1:9380:9380"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 20s
    depends_on:
      create-cluster: { condition: service_completed_successfully }

  prometheus:
    image: prom/prometheus:v2.53.0
    volumes:
      - ./deploy/compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/monitoring/alerts.yml:/etc/monitoring/alerts.yml:ro
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:11.6.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/forebay.json
    volumes:
      - ./deploy/compose/grafana:/etc/grafana/provisioning:ro
      - ./deploy/monitoring/grafana-dashboard.json:/etc/grafana/dashboards/forebay.json:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]

networks:
  default:
    ipam:
      config: [{ subnet: 172.29.63.0/24, ip_range: 172.29.63.128/25 }]
