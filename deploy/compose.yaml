# See docs/deployment.md.
name: no2fill

x-cpu-image: &cpu-image
  image: no2fill:cpu
  build: {context: .., dockerfile: docker/Dockerfile, target: cpu}

x-worker: &worker
  command: [serve, --pool, no2fill]
  init: true
  restart: unless-stopped
  depends_on:
    postgis: {condition: service_healthy}
    prefect: {condition: service_healthy}
  environment:
    NO2FILL_DATABASE_URL: postgresql://no2fill:${NO2FILL_DB_PASSWORD:?}@postgis:5432/no2fill
    NO2FILL_EUMETSAT_USER: ${NO2FILL_EUMETSAT_USER:-}
    NO2FILL_EUMETSAT_PASSWORD: ${NO2FILL_EUMETSAT_PASSWORD:-}
    NO2FILL_EUMETSAT_KEY: ${NO2FILL_EUMETSAT_KEY:-}
    NO2FILL_EUMETSAT_SECRET: ${NO2FILL_EUMETSAT_SECRET:-}
    NO2FILL_ALERT_BLOCK: ${NO2FILL_ALERT_BLOCK:-}
    PREFECT_API_URL: http://prefect:4200/api
    PREFECT_API_AUTH_STRING: admin:${PREFECT_UI_PASSWORD:?}
  volumes: [home:/data]
  healthcheck:
    test: [CMD, no2fill, status]
    interval: 5m
    timeout: 1m
    start_period: 1h

services:
  postgis:
    image: postgis/postgis:18-3.6
    restart: unless-stopped
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
      POSTGRES_INITDB_ARGS: --auth-host=scram-sha-256
      NO2FILL_DB_PASSWORD: ${NO2FILL_DB_PASSWORD:?}
      PREFECT_DB_PASSWORD: ${PREFECT_DB_PASSWORD:?}
    ports: ["127.0.0.1:5432:5432"]
    shm_size: 256mb
    volumes:
      - database:/var/lib/postgresql
      - ./databases.sql:/docker-entrypoint-initdb.d/90-databases.sql:ro
      - ../pipeline/stores/restrict.sql:/pipeline/stores/restrict.sql:ro
    healthcheck:
      # Over TCP, which the server opens only once it is set up.
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 10s
      start_period: 2m

  prefect:
    <<: *cpu-image
    entrypoint: [prefect]
    command: [server, start, --host, 0.0.0.0, --port, "4200"]
    init: true
    restart: unless-stopped
    depends_on:
      postgis: {condition: service_healthy}
    environment:
      DO_NOT_TRACK: "1"
      PREFECT_SERVER_ANALYTICS_ENABLED: "false"
      PREFECT_SERVER_API_AUTH_STRING: admin:${PREFECT_UI_PASSWORD:?}
      PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${PREFECT_DB_PASSWORD:?}@postgis:5432/prefect
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /home/no2fill/ui
    ports: ["127.0.0.1:4200:4200"]
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:4200/api/health').raise_for_status()"]
      interval: 15s
      start_period: 3m

  worker:
    <<: [*worker, *cpu-image]
    profiles: [cpu]

  worker-gpu:
    <<: *worker
    profiles: [gpu]
    image: no2fill:cuda
    build: {context: .., dockerfile: docker/Dockerfile, target: cuda}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

volumes:
  database:
  home:
