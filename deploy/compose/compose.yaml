# A throw-away trial: docker compose up --build, then open http://127.0.0.1:9464.
# shop allows a logical slot; billing does not, so it gets triggers.
name: rowtide

x-postgres: &postgres
  image: postgres:18
  environment: {POSTGRES_PASSWORD: trial}
  volumes: [./init.sh:/docker-entrypoint-initdb.d/init.sh:ro]
  healthcheck:
    # Over TCP, which is closed until init.sh has run.
    test: [CMD, pg_isready, -h, 127.0.0.1]
    interval: 2s
    retries: 60

x-pgbench: &pgbench
  image: postgres:18
  entrypoint: [pgbench, --no-vacuum, --client=2, --rate=200, --time=86400, --progress=60]
  depends_on:
    shop: {condition: service_healthy}
    billing: {condition: service_healthy}

services:
  shop:
    <<: *postgres
    command: [postgres, -c, wal_level=logical, -c, max_slot_wal_keep_size=2GB]
  billing:
    <<: *postgres
  shop-load:
    <<: *pgbench
    command: ["postgres://app:trial@shop/app"]
  billing-load:
    <<: *pgbench
    command: ["postgres://app:trial@billing/app"]

  mongodb:
    image: mongo:8.0
    command: [--replSet, trial]
    healthcheck:
      test:
        - CMD
        - mongosh
        - --quiet
        - --eval
        - "try { rs.status() } catch { rs.initiate({_id: 'trial', members: [{_id: 0, host: 'mongodb:27017'}]}) }; quit(db.hello().isWritablePrimary ? 0 : 1)"
      interval: 5s
      retries: 30

  rowtide:
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    command: [run, --install]
    volumes: [./rowtide.yaml:/etc/rowtide/rowtide.yaml:ro]
    ports: ["127.0.0.1:9464:9464"]
    depends_on:
      shop: {condition: service_healthy}
      billing: {condition: service_healthy}
      mongodb: {condition: service_healthy}
