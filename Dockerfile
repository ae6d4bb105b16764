FROM node:22-bookworm-slim AS node

FROM python:3.11-slim-bookworm AS build
# Node builds the web pages, and stays out of the final image.
COPY --from=node /usr/local /opt/node
ENV PATH=$PATH:/opt/node/bin
WORKDIR /source
COPY . .
RUN python -m venv /opt/gql-server \
    && /opt/gql-server/bin/pip install --no-cache-dir --constraint constraints.txt ".[all]"

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --user-group --create-home --home-dir /app gql
COPY --from=build /opt/gql-server /opt/gql-server
ENV PATH=/opt/gql-server/bin:$PATH GQL_HOST=0.0.0.0 GQL_PORT=8000 GQL_LOG_FORMAT=json
# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /app
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['GQL_PORT'])); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
CMD ["gql-server", "serve"]
