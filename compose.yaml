# gql-server with its own Postgres. See "Docker" in docs/operations.md.
services:
  server:
    build: .
    env_file:
      - path: .env
        required: false
    environment:
      GQL_DATABASE_URL: postgresql://gql@postgres/gql
      # Apart from the URL, where some characters would have to be escaped.
      PGPASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}
    ports:
      - 127.0.0.1:8000:8000
    depends_on:
      postgres:
        condition: service_healthy
    # Reaps what tool servers leave behind.
    init: true
    # runs.drain_seconds, and ten more.
    stop_grace_period: 30s
    restart: unless-stopped

  postgres:
    image: pgvector/pgvector:pg17
    environment:
      POSTGRES_USER: gql
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    shm_size: 256mb
    healthcheck:
      # Over TCP, which the server that only sets up the data does not listen on.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, gql]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  postgres:
