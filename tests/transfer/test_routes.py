import asyncio
from urllib.parse import urlsplit

import pytest

from gql_server.testing.waiting import eventually
from tests.support.callers import new_key
from tests.support.pooler import transaction_pooler
from tests.support.transfer import NDJSON, download, jsonl, upload

HELLO = {"messages": [{"role": "user", "content": "Hello"}]}
OPEN_TRANSACTIONS = (
    "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND state = 'idle in transaction'"
)


async def raw_request(server, head, body=b""):
    """Sends all of it, and reads nothing."""
    url = urlsplit(server.url)
    reader, writer = await asyncio.open_connection(url.hostname, url.port)
    writer.write(f"{head}\r\nHost: {url.netloc}\r\nConnection: close\r\n\r\n".encode() + body)
    await writer.drain()
    return reader, writer


def upload_head(size):
    return f"POST /import HTTP/1.1\r\nContent-Type: application/x-ndjson\r\nContent-Length: {size}"


async def test_refusals(start_server):
    server = await start_server({"limits": {"import_bytes": 1000}}, require_auth=True)
    admin = server.client((await new_key(server))[1])
    user = server.client((await new_key(server, "USER", "ada"))[1])

    async def post(client, content=jsonl(HELLO), headers=NDJSON, **params):  # noqa: B008
        return (await client.http.post("/import", content=content, headers=headers, params=params)).status_code

    async def in_pieces():
        yield b"\n" * 600
        yield b"\n" * 600

    assert await post(server) == 401
    assert await post(user) == 403
    for form_type in ("text/plain", "application/x-www-form-urlencoded", "multipart/form-data"):
        assert await post(admin, headers={"Content-Type": form_type}) == 415
    assert await post(admin, b"\n" * 1001) == 413
    assert await post(admin, in_pieces()) == 413
    for params in ({"agent": "nobody"}, {"owner": " "}, {"owner": "\0"}, {"ower": "ada"}):
        assert await post(admin, **params) == 400
    assert (await server.http.get("/export")).status_code == 401
    for params in ({"format": "csv"}, {"format": "openai-messages"}, {"session": "1"}, {"sessions": "1"}):
        response = await admin.http.get("/export", params=params)
        assert (response.status_code, response.json()["errors"][0]["extensions"]["code"]) == (400, "BAD_USER_INPUT")
    assert await download(admin) == []


@pytest.mark.slow
async def test_a_client_may_send_everything_before_it_reads(server):
    # Both the file and the report are larger than the buffers of a socket.
    body = (b"x" * 200 + b"\n") * 40_000 + jsonl(HELLO)
    reader, writer = await raw_request(server, upload_head(len(body)), body)
    report = await reader.read()
    writer.close()
    assert b'"type":"progress"' in report
    assert b'"imported":1,"skipped":0,"failed":40000' in report


async def test_an_upload_that_is_cut_short_imports_nothing(server):
    body = jsonl(*HELLO["messages"] * 3)
    _, writer = await raw_request(server, upload_head(len(body) + 1), body)
    writer.close()
    await writer.wait_closed()
    assert (await upload(server, body)).counts == (1, 0, 0)


async def test_an_export_holds_no_transaction_for_a_reader_that_stalls(server):
    call = {"name": "write", "arguments": "." * 500_000}
    await upload(server, jsonl(*[{"role": "assistant", "function_call": call}] * 40))
    reader, writer = await raw_request(server, "GET /export?format=openai HTTP/1.1")
    start = await reader.readuntil(b'{"messages"')
    assert b"x-session-count: 1" in start

    async def none_is_open():
        return await server.backend.db.fetchval(OPEN_TRANSACTIONS) == 0

    await eventually(none_is_open, timeout=3)
    assert len(await reader.read()) > 40 * 500_000
    writer.close()


async def test_many_batches_pass_through_a_transaction_pooler(start_server, database_url, stack):
    url = await stack.enter_async_context(transaction_pooler(database_url))
    server = await start_server(database_url=url, listen_url=database_url)
    messages = [{"role": "user", "content": f"message {n}"} for n in range(1000)]
    assert (await upload(server, jsonl(*messages, HELLO))).counts == (2, 0, 0)
    assert await download(server, format="openai") == [{"messages": messages}, HELLO]
    assert len(await download(server)) == 1002 + 3


@pytest.mark.parametrize("content", [b"", b"\xef\xbb\xbf \r\n", b"[]"])
async def test_an_empty_file_is_no_success(server, content):
    report = await upload(server, content)
    assert report.counts == (0, 0, 1)
    assert report.of("error") == [(1, "The file is empty, so nothing was imported.")]
