"""Shared databases, the URLs that hosts hand out, nginx, and what the container runs."""

import asyncio
import json
import re
import shlex
import shutil
import socket
import ssl
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx2
import pytest
import websockets
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from gql_server.base.errors import StartupError
from gql_server.storage.db.database import connect_once
from gql_server.storage.db.migrate import migrate
from gql_server.storage.db.migration_files import MIGRATIONS
from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually
from tests.support.callers import new_key
from tests.support.clients import Client
from tests.support.conversation import reply_to
from tests.support.pooler import transaction_pooler
from tests.support.programs import nginx
from tests.support.transfer import download, jsonl, upload
from tests.upgrades.release import RELEASES, Release

ROOT = Path(__file__).parents[2]
TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = $1"
OPEN_TABLES = """SELECT DISTINCT relname FROM pg_class, unnest('{anon,authenticated}'::name[]) role
    WHERE relnamespace::regnamespace::text IN ('public', 'gql_server') AND relkind <> 'i'
        AND has_table_privilege(role, oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE')"""


async def column(url, query, *args):
    return {row[0] for row in await sql(url, query, *args)}


@pytest.fixture
async def empty_url(postgres):
    url = await postgres.create_database("template0")
    yield url
    await postgres.drop_database(url)


@pytest.fixture
def certificate(tmp_path):
    """The files of a self-signed certificate for localhost, and of its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=localhost")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
    pem, paths = serialization.Encoding.PEM, (tmp_path / "chat.pem", tmp_path / "chat.key")
    paths[0].write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    paths[1].write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    return paths


@pytest.mark.parametrize("made_by_the_release", [False, True])
async def test_supabases_web_roles_get_none_of_our_tables(empty_url, tmp_path, made_by_the_release):
    for role in ("anon", "authenticated"):
        await sql(empty_url, f"DO $$ BEGIN CREATE ROLE {role}; EXCEPTION WHEN duplicate_object THEN END $$")
        await sql(empty_url, f"ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON TABLES TO {role}")
    if made_by_the_release:
        await Release(RELEASES / "0.1.0").restore(empty_url)
        assert "api_keys" in await column(empty_url, OPEN_TABLES)
    await migrate(empty_url)
    assert await column(empty_url, OPEN_TABLES) == set()

    # The app's tables stay as they are, even one whose name a later migration wants.
    await sql(empty_url, "CREATE TABLE todos ()")
    directory = shutil.copytree(MIGRATIONS, tmp_path / "migrations")
    (directory / "9000_later.sql").write_text("CREATE TABLE later (); CREATE TABLE todos ()")
    for _ in range(2):
        with pytest.raises(StartupError, match='"todos" already exists'):
            await migrate(empty_url, directory)
        assert await column(empty_url, OPEN_TABLES) == {"todos"}

    await sql(empty_url, "GRANT ALL ON ALL TABLES IN SCHEMA public TO anon")
    await sql(empty_url, "DROP TABLE later")
    assert await migrate(empty_url) == []
    assert await column(empty_url, OPEN_TABLES) == {"todos"}


@pytest.mark.parametrize(
    ("parameters", "schema"), [("schema=public", "gql_server"), ("schema=My%20%22Chat", 'My "Chat')]
)
async def test_an_app_keeps_its_own_messages_through_a_pooler(empty_url, start_server, tmp_path, parameters, schema):
    await sql(empty_url, "CREATE TABLE messages AS SELECT 'theirs' AS body")
    await sql(empty_url, "CREATE INDEX later ON messages (body)")
    direct = f"{empty_url}&{parameters}"
    # With two server connections, the app is sure to get one that we have used.
    async with transaction_pooler(empty_url, pool_size=2) as pooled:
        url = f"{pooled}&{parameters}&pgbouncer=true"
        server = await start_server(database_url=url, listen_url=empty_url)
        assert await reply_to(server, "Hi") == "Reply to: Hi"
        assert (await upload(server, jsonl({"role": "user", "content": "Old"}))).counts == (1, 0, 0)
        assert await column(pooled, "SELECT body FROM messages") == {"theirs"}

        directory = shutil.copytree(MIGRATIONS, tmp_path / "migrations")
        (directory / "9000_later.sql").write_text(
            "CREATE TABLE more (); CREATE INDEX CONCURRENTLY later ON messages (id)"
        )
        assert await migrate(url, directory) == ["9000_later.sql"]
        await server.service.drain()
    assert await column(empty_url, "SELECT schemaname FROM pg_indexes WHERE indexname = 'later'") == {"public", schema}
    assert await column(empty_url, TABLES, "public") == {"messages"}
    assert await column(empty_url, TABLES, schema) > {"messages", "more"}

    # It is found again without the pooler, and when the app's tables have gone.
    await sql(empty_url, "DROP TABLE messages")
    assert len(await download(await start_server(database_url=direct, worker=False), format="openai")) == 2


async def test_urls_that_psql_takes(database_url, start_server, postgres, caplog):
    tolerated = "connect_timeout=9&channel_binding=prefer&gssencmode=disable&keepalives=1&connection_limit=1"
    server = await start_server(database_url=f"{database_url}&{tolerated}&fallback_application_name=mine")
    assert await reply_to(server, "Hi") == "Reply to: Hi"
    await eventually(lambda: server.backend.listener.healthy)
    assert await server.backend.db.fetchval("SHOW application_name") == "mine"
    assert caplog.text.count("have no effect on gql-server: keepalives, connection_limit.") == 1

    connection = await connect_once(rf"host={postgres.socket_dir} user = postgres options='-c app.name=it\'s'")
    assert await connection.fetchval("SHOW app.name") == "it's"
    await connection.close()

    for parameters, cause in [
        ("channel_binding=require", "channel_binding=require, which gql-server cannot provide.*verify-full"),
        ("require_auth=scram-sha-256", "require_auth"),
        ("sslrootcert=system&sslmode=require", "needs sslmode=verify-full"),
        ("sslrootcert=/no/such&sslmode=verify-ca", "sslrootcert in the database URL names no file"),
        ("connect_timeout=soon", "whole number"),
        ("conect_timeout=1", "conect_timeout"),
    ]:
        with pytest.raises(StartupError, match=cause):
            await migrate(f"{database_url}&{parameters}")

    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(StartupError, match="no answer in time"):
        async with asyncio.timeout(9):
            await connect_once(f"postgresql://127.0.0.1:{silent.getsockname()[1]}?connect_timeout=1")


async def test_the_systems_certificates_are_trusted_and_the_name_is_checked(postgres, certificate, monkeypatch):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificate)

    async def pipe(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def end_tls(reader, writer):
        """In front of the tests' Postgres, which has no port."""
        await reader.readexactly(8)
        writer.write(b"S")
        await writer.start_tls(context)
        from_postgres, to_postgres = await asyncio.open_unix_connection(postgres.socket_dir / ".s.PGSQL.5432")
        await asyncio.gather(pipe(reader, to_postgres), pipe(from_postgres, writer))

    async with await asyncio.start_server(end_tls, "127.0.0.1", 0) as front:
        url = f"postgresql://postgres@localhost:{front.sockets[0].getsockname()[1]}/postgres?sslrootcert=system"
        with pytest.raises(StartupError, match=r"self.signed certificate"):
            await connect_once(f"{url}&sslmode=verify-full")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
        with pytest.raises(StartupError, match="mismatch"):
            await connect_once(url.replace("localhost", "127.0.0.1"))
        connection = await connect_once(url)
        assert await connection.fetchval("SELECT 1") == 1
        await connection.close()


async def test_the_manuals_nginx_example(start_server, stack, certificate, tmp_path, caplog):
    assert nginx(), "This test needs nginx; `make test` installs it."
    server = await start_server(require_auth=True)
    _, key = await new_key(server)
    [example] = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/operations.md").read_text(), re.DOTALL)
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        port, default_port = one.getsockname()[1], other.getsockname()[1]
    example = example.replace("http://127.0.0.1:8000", server.url).replace("/etc/ssl", str(tmp_path))
    without_host = re.sub(r".*proxy_set_header Host.*", "", example[example.index("server {") :])
    temporary = "".join(f"{name}_temp_path {name};" for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; {temporary}\n"
        + example.replace("listen 443", f"listen 127.0.0.1:{port}")
        + without_host.replace("listen 443", f"listen 127.0.0.1:{default_port}")
        + "}"
    )
    process = stack.enter_context(subprocess.Popen([nginx(), "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]))
    stack.callback(process.kill)
    await eventually((tmp_path / "nginx.pid").exists)

    trust = ssl.create_default_context(cafile=certificate[0])
    client = Client(f"https://localhost:{port}", key)
    stack.push_async_callback(client.close)
    wire = await client.socket(ssl=trust, origin=client.url)
    replies = await wire.subscribe("subscription { agentMessage { message { content } } }")
    request = {"json": {"query": "subscription { agentMessage { message { content } } }"}}
    async with client.http.stream("POST", "/graphql", headers={"Accept": "text/event-stream"}, **request) as stream:
        await eventually(lambda: server.gateway.subscriptions == 2)
        await reply_to(client, "Hi")
        assert await replies.next() == {"message": {"content": "Reply to: Hi"}}
        assert "Reply to: Hi" in await anext(line async for line in stream.aiter_lines() if "content" in line)
    # Larger than nginx allows by default.
    assert (await upload(client, b"\n" * 2 + b" " * 2_000_000 + jsonl({"role": "user", "content": "x"}))).counts[0] == 1
    with pytest.raises(httpx2.HTTPStatusError, match="401"):
        (await client.client().http.get("/export")).raise_for_status()

    origin = f"https://localhost:{default_port}"
    with pytest.raises(websockets.InvalidStatus) as refusal:
        await Client(origin, key).socket(ssl=trust, origin=origin)
    assert "proxy_set_header Host $http_host" in refusal.value.response.body.decode()
    assert "proxy_set_header Host $http_host" in caplog.text


async def test_the_images_command_and_health_check(spawn, cli):
    """No engine builds the image here. This runs what the image would, with the image's environment."""
    last_stage = (ROOT / "Dockerfile").read_text().replace("\\\n", "").rpartition("\nFROM ")[2]
    steps = dict(re.findall(r"^([A-Z]+) (.*)", last_stage, re.MULTILINE))
    env = dict(pair.split("=", 1) for pair in shlex.split(steps["ENV"]) if not pair.startswith("PATH="))
    program, *arguments = json.loads(steps["CMD"])
    python, *check = json.loads(steps["HEALTHCHECK"].partition(" CMD ")[2])
    assert (program, python, steps["EXPOSE"]) == ("gql-server", "python", env["GQL_PORT"])

    server = await spawn(*arguments, env=env)
    assert await server.error_code("{ __typename }") == "UNAUTHENTICATED"
    env["GQL_PORT"] = server.port
    assert (await cli(*check, command=sys.executable, env=env)).returncode == 0
    assert await server.stop() == 0
    assert (await cli(*check, command=sys.executable, env=env)).returncode == 1
