FROM python:3.13-slim AS build
COPY pyproject.toml README.md constraints.txt /project/
COPY src /project/src
RUN python -m venv /opt/callwall \
    && /opt/callwall/bin/pip install --no-cache-dir --constraint /project/constraints.txt '/project[postgres,oidc,aws,azure,google,slack,otel]'

FROM python:3.13-slim AS base
COPY --from=build /opt/callwall /opt/callwall
RUN useradd --system --uid 10001 --create-home callwall && install -d -o callwall -m 0700 /var/lib/callwall
ENV PATH=/opt/callwall/bin:$PATH CALLWALL_HOME=/var/lib/callwall
USER 10001
VOLUME /var/lib/callwall
EXPOSE 8484
HEALTHCHECK CMD ["python", "-c", "from urllib.request import *; build_opener(ProxyHandler({})).open('http://127.0.0.1:8484/readyz', timeout=5)"]
ENTRYPOINT ["callwall"]
CMD ["serve", "--host", "0.0.0.0", "--log-format", "json"]

# With `npx` and `uvx`, for a gateway that starts stdio MCP servers.
FROM base AS mcp
USER root
COPY --from=node:22-slim /usr/local/bin/node /usr/local/bin/
COPY --from=node:22-slim /usr/local/lib/node_modules/npm /usr/local/lib/node_modules/npm
RUN ln -s ../lib/node_modules/npm/bin/npm-cli.js /usr/local/bin/npm \
    && ln -s ../lib/node_modules/npm/bin/npx-cli.js /usr/local/bin/npx \
    && /usr/local/bin/pip install --no-cache-dir uv
USER 10001

# Last, so that it is what a plain `docker build` makes.
FROM base AS server
