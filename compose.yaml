# callwall on PostgreSQL. docs/operating.md says what goes in `.env`.
services:
  callwall:
    build:
      context: .
      target: ${CALLWALL_TARGET:-server}
    # `--allowed-host` is the name by which other containers reach this one.
    command: >-
      serve --host 0.0.0.0 --log-format json --allowed-host callwall
      ${CALLWALL_POLICY:+--policy "/etc/callwall/${CALLWALL_POLICY}"} ${CALLWALL_FLAGS:-}
    # Reaps the processes that stdio MCP servers leave behind.
    init: true
    # Provider keys, and the variables for OIDC, tracing and a company's proxy.
    env_file: [{path: .env, required: false}]
    environment:
      CALLWALL_DATABASE_URL: postgresql://callwall:${POSTGRES_PASSWORD:?set it in .env}@postgres/callwall
      CALLWALL_SECRET: ${CALLWALL_SECRET:?set it in .env}
      CALLWALL_PUBLIC_URL: ${CALLWALL_PUBLIC_URL:-http://127.0.0.1:8484}
    ports: ["127.0.0.1:8484:8484"]
    volumes:
      # The log's checkpoints, which must live outside the database.
      - callwall:/var/lib/callwall
      # A directory, since a mounted file would miss the edits of an editor that replaces it.
      - ${CALLWALL_POLICIES:-./policies}:/etc/callwall:ro
    depends_on:
      postgres: {condition: service_healthy}
    # Longer than the 30 seconds in which open streams may end.
    stop_grace_period: 40s
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: callwall
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "callwall"]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  callwall:
  postgres:
