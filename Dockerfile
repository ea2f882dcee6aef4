FROM python:3.13-slim AS build
COPY pyproject.toml README.md constraints.txt /project/
COPY src /project/src
RUN python -m venv /opt/callwall \
    && /opt/callwall/bin/pip install --no-cache-dir --constraint /project/constraints.txt '/project[postgres,oidc,slack,otel]'

FROM python:3.13-slim
COPY --from=build /opt/callwall /opt/callwall
RUN useradd --system --uid 10001 callwall && install -d -o callwall -m 0700 /var/lib/callwall
ENV PATH=/opt/callwall/bin:$PATH CALLWALL_HOME=/var/lib/callwall
USER 10001
VOLUME /var/lib/callwall
EXPOSE 8484
HEALTHCHECK CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8484/readyz', timeout=5)"]
ENTRYPOINT ["callwall"]
CMD ["serve", "--host", "0.0.0.0", "--log-format", "json"]
