import asyncio

import httpx2
import pytest
import websockets
from starlette.responses import Response
from starlette.testclient import TestClient

from gql_server import create_app
from gql_server.base.config_file import load_config
from gql_server.base.errors import StartupError
from gql_server.server.api.transport.origins import OriginCheck
from tests.gateway.operations import VIEWER, code_of
from tests.support.callers import Wire, new_key

APP = "https://app.example"
FOREIGN_ORIGINS = [
    "https://foreign.example",
    "http://localhost.foreign.example",
    "http://127.0.0.1.foreign.example",
    "null",
]


async def ask(client, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return await client.http.post("/graphql", json={"query": VIEWER}, headers=headers)


async def preflight(client, origin):
    asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,content-type"}
    response = await client.http.options("/graphql", headers={"Origin": origin, **asked})
    return response.status_code == 200 and response.headers["access-control-allow-origin"] == origin


async def opens_socket(server, **options):
    try:
        async with Wire(server, **options):
            return True
    except websockets.InvalidStatus as refusal:
        assert refusal.response.status_code == 403
        return False


async def test_an_open_server_serves_pages_on_this_machine(server):
    assert await server.data(VIEWER) == {"viewer": {"tenant": "default", "subject": None, "role": "ADMIN"}}
    for origin in ("http://localhost:5173", "http://127.0.0.1:3000", "https://app.localhost", "http://[::1]:8080"):
        assert await preflight(server, origin)
        assert (await ask(server, origin=origin)).headers["access-control-allow-origin"] == origin
        assert await opens_socket(server, origin=origin)
    assert (await ask(server, host="LocalHost:8000")).status_code == 200


async def test_an_open_server_refuses_foreign_pages_hosts_and_proxies(start_server):
    server = await start_server({"auth": {"allowed_origins": ["*"]}})
    for origin in FOREIGN_ORIGINS:
        assert not await preflight(server, origin)
        assert code_of((await ask(server, origin=origin)).json()) == "FORBIDDEN"
        assert not await opens_socket(server, origin=origin)
    for headers in [
        {"host": "foreign.example"},
        {"host": "foreign.example", "origin": "http://foreign.example"},
        {"x_forwarded_for": "127.0.0.1"},
        {"forwarded": "for=192.0.2.1"},
        {"via": "1.1 proxy"},
        {"sec_fetch_site": "cross-site", "sec_fetch_mode": "no-cors"},
    ]:
        response = await ask(server, **headers)
        assert response.status_code == 403
        assert "--require-auth" in response.text
    assert not await opens_socket(server, additional_headers={"X-Forwarded-For": "192.0.2.1"})
    for path, status in [("/export", 403), ("/metrics", 403), ("/healthz", 200)]:
        assert (await server.http.get(path, headers={"Host": "foreign.example"})).status_code == status


@pytest.mark.parametrize(
    ("peer", "status"), [("192.0.2.1", 403), ("a-name", 403), ("::ffff:127.0.0.1", 200), ("::1", 200)]
)
async def test_an_open_server_refuses_other_machines(peer, status):
    transport = httpx2.ASGITransport(OriginCheck(Response(), [], is_open=True), client=(peer, 1))
    async with httpx2.AsyncClient(transport=transport) as client:
        assert (await client.get("http://localhost/graphql")).status_code == status


async def test_with_auth_only_listed_origins_and_its_own_get_through(start_server):
    server = await start_server({"auth": {"allowed_origins": ["https://App.example:443/"]}}, require_auth=True)
    client = server.client((await new_key(server))[1])
    assert (await ask(client, host="api.example", x_forwarded_for="192.0.2.1")).status_code == 200
    assert await preflight(server, APP)
    # A page must be able to read a refusal too, to know that it needs a new token.
    refusal = await ask(server, origin=APP)
    assert (refusal.status_code, refusal.headers["access-control-allow-origin"]) == (401, APP)
    assert await opens_socket(server, origin=APP)
    assert await opens_socket(server, origin=server.url)
    for origin in [*FOREIGN_ORIGINS, "http://localhost:5173"]:
        assert not await preflight(server, origin)
        assert "access-control-allow-origin" not in (await ask(client, origin=origin)).headers
        assert not await opens_socket(server, origin=origin)


@pytest.mark.parametrize("origin", ["app.example", "https://app.example/path", "https://*.example"])
def test_an_origin_that_no_browser_would_send_is_refused_at_the_start(tmp_path, origin):
    (path := tmp_path / "config.toml").write_text(f'[auth]\nallowed_origins = ["{origin}"]')
    with pytest.raises(StartupError, match=r"auth\.allowed_origins.*a scheme and a host"):
        load_config(path)


async def test_an_open_server_answers_starlettes_test_client(make_settings):
    def ask_twice():
        with TestClient(create_app(make_settings(worker=False))) as client:
            query = {"query": "{ viewer { role } }"}
            return client.post("/graphql", json=query), client.post("/graphql", json=query, headers={"Via": "proxy"})

    answer, proxied = await asyncio.to_thread(ask_twice)
    assert (answer.json(), proxied.status_code) == ({"data": {"viewer": {"role": "ADMIN"}}}, 403)
