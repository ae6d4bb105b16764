"""Restarts, lost answers, and a server that stays away."""

import asyncio
import socket
import subprocess
import sys
from contextlib import aclosing
from signal import SIGKILL

import httpx2
import pytest

from gql_server.client import ApiError, AsyncClient, Client, TextAdded, TextWithdrawn
from gql_server.client.generated import FollowSession, Interrupt
from gql_server.testing.model import Gate

pytestmark = pytest.mark.slow


class LosesAnswers(httpx2.AsyncHTTPTransport):
    """The server gets each request, and its first answer to a mutation is lost."""

    def __init__(self):
        super().__init__()
        self.lost = []

    async def handle_async_request(self, request):
        response = await super().handle_async_request(request)
        if b"mutation" in request.content and request.content not in self.lost:
            self.lost.append(request.content)
            await response.aclose()
            raise httpx2.ReadError("lost")
        return response


async def test_a_send_whose_answer_is_lost_is_stored_once_and_another_mutation_is_not_repeated(server):
    async with AsyncClient(server.url, http_options={"transport": (network := LosesAnswers())}) as client:
        assert (await client.ask("Hi")).text == "Reply to: Hi"
        with pytest.raises(ApiError, match="may or may not have been made"):
            await client.execute("mutation { createSession(input: {}) { session { id } } }")
        data = await client.execute("{ sessions { nodes { messageCount } } }")
    assert (len(network.lost), data["sessions"]["nodes"]) == (2, [{"messageCount": 0}, {"messageCount": 2}])


async def test_streams_and_sends_outlast_a_killed_server(spawn, model):
    server = await spawn("serve", config={"runs": {"lease_seconds": 2}})
    async with (
        AsyncClient(server.url, retry_seconds=90) as client,
        aclosing(client.agent_messages(await client.agent_message_cursor())) as feed,
    ):
        await client.ask("First")
        assert (await anext(feed)).message.content == "Reply to: First"
        model.reply("Half", Gate())
        updates = client.stream(turn := await client.send("Second"))
        shown = (await anext(updates)).text
        no_cursor = client.subscribe("subscription($id: ID!) { liveSession(id: $id) { id } }", {"id": turn.session_id})
        await anext(no_cursor)

        await server.stop(SIGKILL)
        third = asyncio.create_task(client.ask("Third", session_id=turn.session_id))
        await server.start()
        async for update in updates:
            if isinstance(update, TextAdded | TextWithdrawn):
                shown = shown + update.text if isinstance(update, TextAdded) else update.kept
        assert shown == update.text == "Reply to: Second"
        assert (await third).text == "Reply to: Third"
        assert [(await anext(feed)).message.content for _ in range(2)] == ["Reply to: Second", "Reply to: Third"]
        with pytest.raises(ApiError, match="no cursor to resume from"):
            async for _ in no_cursor:
                pass


def test_tries_end_if_the_server_stays_away():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with Client(url, retry_seconds=0.2) as client:
            with pytest.raises(ApiError, match=f"UNAVAILABLE: {url} was out of reach for 0.2 s"):
                client.ask("Hi")
            with pytest.raises(ApiError, match="UNAVAILABLE"):
                next(client.agent_messages("cursor"))


async def test_the_sync_client_serves_threads_and_forked_processes_without_loading_the_server(server):
    program = f"""
import asyncio, multiprocessing, sys
from concurrent.futures import ThreadPoolExecutor
from gql_server.client import AsyncClient, Client

client = Client({server.url!r})
def ask(text):
    return client.ask(text).text

print(*ThreadPoolExecutor().map(ask, "ab"))
print(*multiprocessing.get_context("fork").Pool(1).map(ask, "c"), ask("d"))
print({{name.split(".")[1] for name in sys.modules if name.startswith("gql_server.")}})
unfinished = client.stream(client.send("e"))
next(unfinished)

async def leave_early():
    async with AsyncClient({server.url!r}) as client:
        cursor = await client.agent_message_cursor()
        async for _ in client.stream(await client.send("f")):
            break
        async for _ in client.agent_messages(cursor):
            break
asyncio.run(leave_early())
"""
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", program]
    result = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, timeout=100)
    assert not result.stderr, result.stderr
    assert result.stdout == "Reply to: a Reply to: b\nReply to: c Reply to: d\n{'client'}\n"


def test_what_a_newer_server_adds_is_let_through():
    interrupt = {"id": "1", "kind": "NEW", "request": {}, "forStaff": False, "expiresAt": None, "toolCall": None}
    assert Interrupt.model_validate(interrupt).kind == "NEW"
    assert FollowSession.model_validate({"sessionEvents": {"__typename": "New"}}).session_events.typename == "New"


def test_the_sync_client_has_every_method():
    assert {name for name in vars(AsyncClient) if not name.startswith("_")} <= vars(Client).keys()
