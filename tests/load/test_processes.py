"""`serve --processes`, and a stop that readers would hold up."""

import asyncio
import os
import re
from pathlib import Path
from signal import SIGKILL
from urllib.parse import quote

import pytest

from gql_server.testing.waiting import eventually
from tests.support.conversation import Conversation


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except FileNotFoundError:
        return False


async def sibling(server, number):
    def ready():
        return re.findall(r"Process (\d+) is ready", server.logs)[number - 1 :]

    return int((await eventually(ready, 90))[0])


@pytest.mark.slow
@pytest.mark.timeout(300)
async def test_a_further_process_serves_is_restarted_and_ends_with_the_first(spawn):
    server = await spawn("serve", "--processes", 2)
    os.kill(await sibling(server, 1), SIGKILL)
    second = await sibling(server, 2)
    assert "exit code -9, and is started again" in server.logs
    await (await Conversation.start(server)).ask("hi")
    assert await server.stop() == 0
    assert not is_running(second)

    await server.start()
    third = await sibling(server, 3)
    await server.kill()
    await eventually(lambda: not is_running(third))


@pytest.mark.slow
async def test_a_stalled_reader_makes_no_error_at_a_stop(spawn):
    server = await spawn("serve")
    chat = await Conversation.start(server)
    selection = "{ ... on MessageChanged { message { content } } }"
    query = f'subscription {{ sessionEvents(sessionId: "{chat.id}") {selection} }}'
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    writer.write(
        f"GET /graphql?query={quote(query)} HTTP/1.1\r\nHost: 127.0.0.1\r\nAccept: text/event-stream\r\n\r\n".encode()
    )
    assert b"200" in await reader.readline()
    for _ in range(12):
        await chat.append("USER", "x" * 1_000_000)
    assert await server.stop() == 0
    writer.transport.abort()
    assert "ERROR" not in server.logs
