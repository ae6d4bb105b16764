import asyncio
import hashlib
import random
import socket
import subprocess
import tracemalloc
from datetime import timedelta
from urllib.parse import urlsplit

import httpx2
import pytest

from gql_server.base import extras, programs
from gql_server.base.config import MIB
from gql_server.base.errors import NotFound, StartupError
from gql_server.base.scope import Scope
from gql_server.catalog.files import urls
from gql_server.catalog.files.references import discard_files_of, keep_files, release_files
from gql_server.testing.waiting import eventually
from tests.support.callers import new_key
from tests.support.files import picture, post_file, upload_file
from tests.support.world import create

FILE = "query($id: ID!) { node(id: $id) { ... on File { name mediaType size url } } }"
ROWS = "SELECT (SELECT count(*) FROM files) + (SELECT count(*) FROM file_chunks)"


async def url_of(client, id):
    return (await client.data(FILE, id=id))["node"]["url"]


async def user(server, subject, tenant="default"):
    return server.client((await new_key(server, "USER", subject, tenant))[1])


def refusal(response):
    return response.status_code, response.json()["errors"][0]["message"]


async def test_a_file_is_its_owners_and_its_url_is_anyones_for_a_while(start_server, monkeypatch):
    server = await start_server(require_auth=True)
    ada, admin = await user(server, "ada"), server.client((await new_key(server))[1])
    content = random.Random(1).randbytes(700_000)
    made = (await post_file(ada, "shots/Größe 1.PNG", content)).json()
    assert made == {"id": made["id"], "name": "Größe 1.PNG", "mediaType": "image/png", "size": len(content)}
    url = await url_of(ada, made["id"])
    loaded = await server.http.get(url)
    assert loaded.content == content
    assert loaded.headers["content-disposition"] == "inline; filename*=UTF-8''Gr%C3%B6%C3%9Fe%201.PNG"

    for stranger in (await user(server, "bob"), await user(server, "ada", "globex")):
        assert await stranger.data(FILE, id=made["id"]) == {"node": None}
    assert (await post_file(server, "a.txt", b"a")).status_code == 401
    assert (await post_file(ada, "a.txt", b"a", owner="bob")).status_code == 403
    other = await upload_file(admin, "a.txt", b"a", owner="ada")
    assert (await server.http.get(await url_of(ada, other))).content == b"a"
    for wrong in (urlsplit(url).path, url + "é", url.replace("expires=", "expires=1"), url.replace(made["id"], other)):
        assert (await ada.http.get(wrong)).status_code == 404

    later = urls.database_time() + timedelta(seconds=server.backend.config.uploads.url_seconds + 2)
    monkeypatch.setattr(urls, "database_time", lambda: later)
    assert refusal(await server.http.get(url)) == (403, "This URL has expired. Query the file's url again.")


async def test_a_browser_shows_an_image_on_another_site_and_opens_no_upload_as_a_page(server, page):
    markup = b"<svg xmlns='http://www.w3.org/2000/svg'><title>opened</title></svg>"
    image = await url_of(server, await upload_file(server, "a.png", picture((40, 20))))
    await page.goto(server.url.replace("127.0.0.1", "localhost") + "/healthz")
    width = "async url => { const image = new Image(); image.src = url; await image.decode(); return image.width }"
    assert await page.evaluate(width, server.url + image) == 40

    for name, declared in [("a.html", "text/html"), ("a.svg", "image/svg+xml"), ("a.js", "text/javascript")]:
        url = await url_of(server, await upload_file(server, name, markup, declared))
        assert (await server.http.get(url)).headers["content-type"] == "application/octet-stream"
        async with page.expect_download() as download:
            await page.evaluate("url => { location = url }", url)
        assert (await download.value).suggested_filename == name
    await page.goto(server.url + await url_of(server, await upload_file(server, "b.png", markup, "text/html")))
    assert await page.evaluate("[document.contentType, origin]") == ["image/png", "null"]


async def test_limits_and_bad_requests(start_server):
    limits = {"file_bytes": 1000, "files_per_owner": 3, "file_bytes_per_owner": 2500, "uploads_per_caller": 5}
    server = await start_server({"limits": limits, "uploads": {"public_url": "https://chat.example/api/"}})
    too_large = (413, "The file is larger than limits.file_bytes (1,000).")
    head = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'

    async def post(*pieces, until=None):
        async def body():
            for piece in pieces:
                yield piece
            if until:
                await until.wait()

        return await server.http.post(
            "/files", content=body(), headers={"content-type": "multipart/form-data; boundary=b"}
        )

    assert refusal(await post_file(server, "a", b"x" * 1001)) == too_large
    assert refusal(await post_file(server, "a", b"x" * 50_000)) == too_large
    assert refusal(await post(head, b"x" * 50_000)) == too_large
    assert refusal(await post_file(server, "a", b"")) == (400, "The file is empty.")
    assert "at most 255" in refusal(await post_file(server, "a" * 256, b"x"))[1]
    assert (await server.http.post("/files", json={})).status_code == 415
    for response in [
        await post(b"nonsense"),
        await post(head, b"cut short"),
        await server.http.post("/files", files={"upload": ("a", b"x")}),
        await server.http.post("/files", files=[("file", ("a", b"x")), ("file", ("b", b"x"))]),
    ]:
        assert refusal(response) == (400, "Send multipart/form-data with one file, in a field named file.")

    async def is_busy():
        return "uploads_per_caller" in refusal(await post_file(server, "a", b""))[1]

    go_on = asyncio.Event()
    stalled = asyncio.gather(*(post(head, until=go_on) for _ in range(6)))
    await eventually(is_busy)
    go_on.set()
    await stalled
    assert await server.backend.db.fetchval(ROWS) == 0

    at_once = await asyncio.gather(*(post_file(server, "a", b"x" * 1000) for _ in range(4)))
    assert sorted(response.status_code for response in at_once) == [201, 201, 429, 429]
    assert (await url_of(server, await upload_file(server, "a", b"x"))).startswith("https://chat.example/api/files/")
    assert "limits.files_per_owner" in refusal(await post_file(server, "a", b"x"))[1]
    await upload_file(server, "a", b"x", owner="bob")


@pytest.mark.slow
async def test_a_file_lives_as_long_as_a_message_refers_to_it(start_server):
    server = await start_server({"uploads": {"unused_seconds": 0.001}}, worker=False)
    db, files, scope = server.backend.db, server.backend.files, Scope("default", "ada")
    session = await create(server, "createSession", "session")
    first, second = [
        await create(server, "appendMessage", "message", sessionId=session, role="USER", content="Look.")
        for _ in range(2)
    ]
    shared, _ = [await upload_file(server, name, b"x", owner="ada") for name in ("shared", "unused")]
    bobs = await upload_file(server, "bobs", b"x", owner="bob")
    async with db.transaction() as tx:
        with pytest.raises(NotFound):
            await keep_files(tx, scope, first, [shared, bobs])
        await keep_files(tx, scope, first, [shared])
        await keep_files(tx, scope, second, [shared])
        await keep_files(tx, Scope.admin("default"), second, [bobs])

    async def left():
        await files.purge()
        return {name for (name,) in await db.fetch("SELECT name FROM files")}

    assert await left() == {"shared", "bobs"}
    await discard_files_of(db, "default", "bob")
    async with db.transaction() as tx:
        await release_files(tx, "default", [first])
    assert await left() == {"shared"}
    await server.data("mutation($id: ID!) { deleteSession(id: $id) { deletedId } }", id=session)

    async def is_gone():
        return await db.fetchval(ROWS) == 0

    await start_server()  # whose worker purges
    await eventually(is_gone)


async def test_a_missing_extra_stops_the_start(start_backend, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda _: None)
    with pytest.raises(StartupError, match=r'uploads\.bucket needs .* pip install "\.\[s3\]"'):
        await start_backend({"uploads": {"bucket": "s3://files"}})


async def round_trip_in_little_memory(server, path):
    path.write_bytes(random.Random(1).randbytes(MIB) * 48)
    tracemalloc.start()
    try:
        with path.open("rb") as content:
            id = await upload_file(server, "large.bin", content)
        digest = hashlib.sha256()
        async with server.http.stream("GET", await url_of(server, id)) as response:
            async for chunk in response.aiter_bytes():
                digest.update(chunk)
        assert tracemalloc.get_traced_memory()[1] < 20 * MIB
    finally:
        tracemalloc.stop()
    assert digest.digest() == hashlib.sha256(path.read_bytes()).digest()
    return id


@pytest.fixture
async def s3(tmp_path, monkeypatch):
    """SeaweedFS on loopback, with one key and the bucket "files"."""
    weed = await asyncio.to_thread(programs.find_or_install, "weed", "seaweedfs")
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in names]
    ports = {name: probe.getsockname()[1] for name, probe in zip(names, sockets, strict=True)}
    for probe in sockets:
        probe.close()
    environment = {
        "AWS_ACCESS_KEY_ID": "tester",
        "AWS_SECRET_ACCESS_KEY": "known to this test",
        "AWS_ENDPOINT": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_ALLOW_HTTP": "true",
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    options = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", "-s3.port.iceberg=0", "-master.telemetry=false"]
    options.append("-master.volumeSizeLimitMB=128")
    command = [weed, "server", f"-dir={tmp_path}", *options, *(f"-{name}={port}" for name, port in ports.items())]
    with (tmp_path / "weed.log").open("w") as log:
        process = subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=log, stderr=log)
    try:
        async with httpx2.AsyncClient(trust_env=False) as http:

            async def is_ready():
                assert process.poll() is None, (tmp_path / "weed.log").read_text()
                try:
                    made = await http.post(f"http://127.0.0.1:{ports['filer.port']}/buckets/files/")
                    return not made.is_server_error and (await http.get(environment["AWS_ENDPOINT"])).status_code == 403
                except httpx2.TransportError:
                    return False

            await eventually(is_ready, timeout=90)
        yield process
    finally:
        process.kill()
        process.wait()


@pytest.mark.slow
async def test_large_files_stream_through_postgres_and_a_bucket(s3, start_server, tmp_path):
    from obstore.store import S3Store

    def objects():
        return [entry["size"] for entry in S3Store("files", prefix="uploads").list().collect()]

    config = {"limits": {"file_bytes": 64 * MIB}}
    older = await round_trip_in_little_memory(await start_server(config, worker=False), tmp_path / "large")
    server = await start_server(config | {"uploads": {"bucket": "s3://files/uploads"}})
    db = server.backend.db
    chunks = await db.fetchval("SELECT count(*) FROM file_chunks")
    await round_trip_in_little_memory(server, tmp_path / "large")
    assert (objects(), await db.fetchval("SELECT count(*) FROM file_chunks")) == ([48 * MIB], chunks)
    assert len((await server.http.get(await url_of(server, older))).content) == 48 * MIB

    await discard_files_of(db, "default", "")
    await server.backend.files.purge()

    async def is_gone():
        return (objects(), await db.fetchval(ROWS)) == ([], 0)

    await eventually(is_gone)
    url = await url_of(server, await upload_file(server, "a.txt", b"a"))
    s3.kill()
    assert (await server.http.get(url)).status_code == (await post_file(server, "b.txt", b"b")).status_code == 503
