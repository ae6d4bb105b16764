"""Two replicas on a real Patroni cluster, set up as docs/clusters.md says."""

import asyncio
import itertools
import random
import re
import socket
import time
from collections import Counter
from pathlib import Path
from signal import SIGKILL, SIGSTOP

import pytest
import yaml

from gql_server.base.errors import StartupError
from gql_server.base.values import new_id
from gql_server.storage.db.database import connect_once
from gql_server.testing.model import Gate, ToolCall
from gql_server.testing.postgres import sql, temporary_postgres
from gql_server.testing.waiting import eventually
from tests.chaos import actors
from tests.support import ledger
from tests.support.clients import Client
from tests.support.conversation import Conversation, Mirror, create_agent, run_when
from tests.support.patroni import PATIENCE, patroni_cluster

MANUAL = (Path(__file__).parents[2] / "docs/clusters.md").read_text()
# It also commits, which a new primary does only once it has a synchronous standby.
IS_WRITABLE = "SELECT pg_logical_emit_message(true, 'probe', '') IS NOT NULL"


def clerk(request):
    if request.turns[-1][0] == "tool":
        return ["0.0 ", 0.1, "0.1 "]
    return [0.1, ToolCall("record", {"entry": request.last_user_text})]


async def seconds_until_served(node, servers, rng):
    """Waits for the node's promotion. Gives the time from that until it commits, and until every server does."""
    await eventually(lambda: node.answer("SELECT NOT pg_is_in_recovery()"), PATIENCE)
    promoted = time.monotonic()

    async def since_promotion(work):
        await work
        return time.monotonic() - promoted

    writable, *served = await asyncio.gather(
        since_promotion(eventually(lambda: node.answer(IS_WRITABLE), PATIENCE)),
        *(since_promotion(actors.must(rng, [server], "createSession", id=new_id())) for server in servers),
    )
    return writable, max(served)


@pytest.mark.timeout(600)
async def test_nothing_is_lost_or_done_twice_through_three_failovers(postgres, stack, spawn, model, tmp_path):
    dcs = yaml.safe_load(re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1])["bootstrap"]["dcs"]
    cluster = await stack.enter_async_context(patroni_cluster(postgres.bin_dir, dcs))
    url = re.search(r"--database-url (\S+,\S+)", MANUAL)[1]
    url = re.sub(r"gql@[^/]+/gql", f"postgres@{cluster.hosts}/postgres", url)
    config = {"tool_servers": {"ledger": ledger.tool_server(ledger_path := tmp_path / "ledger", 0.1)}}
    config["runs"] = {"stall_seconds": 600}  # for the slow replies
    processes = await asyncio.gather(*(spawn("serve", "--database-url", url, config=config) for _ in range(2)))
    servers = [Client(process.url) for process in processes]
    for server in servers:
        stack.push_async_callback(server.close)
    rng, agent = random.Random(1), await create_agent(servers[0], "clerk", tools=["ledger"])

    # One reply is under way on each replica from the first failover to the last.
    slow, gate = [await Conversation.start(server) for server in servers], Gate()
    for chat in slow:
        model.reply("Before, ", gate, "and after.")
        await chat.send("Take your time.")
        await chat.shows("Take your time.", "Before, ")
    model.script = clerk
    chats = [await Conversation.start(servers[0], agentIds=[agent]) for _ in range(4)]
    mirrors = {chat.id: Mirror(await chat.state()) for chat in chats}
    start = (await servers[0].data("{ agentMessageCursor }"))["agentMessageCursor"]
    acknowledged, delivered, enough = {chat.id: [] for chat in chats}, [], asyncio.Event()

    async def write(chat):
        while not enough.is_set():
            await actors.send(rng, servers, id := new_id(), "order", sessionId=chat.id)
            acknowledged[chat.id].append(f"order {id}")
            await eventually(lambda: len(mirrors[chat.id].messages) == 2 * len(acknowledged[chat.id]), 3 * PATIENCE)
            await asyncio.sleep(rng.uniform(0, 0.3))

    async def some_more_are_answered():
        before = len(delivered)
        await eventually(lambda: len(delivered) > before + len(chats), PATIENCE)

    async with asyncio.TaskGroup() as group:
        followers = [actors.follow_session(id, servers, id, mirror, Counter()) for id, mirror in mirrors.items()]
        followers = list(map(group.create_task, [*followers, actors.follow_replies(1, servers, start, delivered)]))
        writers = [group.create_task(write(chat)) for chat in chats]
        for fault in ("switchover", SIGKILL, SIGSTOP):
            primary, standby = await cluster.primary_and_standby()
            await some_more_are_answered()
            waiting = group.create_task(seconds_until_served(standby, servers, rng))
            await cluster.switch_over(primary, standby) if fault == "switchover" else primary.signal(fault)
            writable, served = await waiting
            print(f"{fault!r}: Postgres commits {writable:.1f} s after the promotion, and both servers {served:.1f} s.")
            assert served < 5
            if fault == SIGKILL:
                primary.start()
        await some_more_are_answered()
        enough.set()
        gate.release()
        await asyncio.wait(writers)
        orders = list(itertools.chain(*acknowledged.values()))
        await eventually(lambda: len(delivered) >= len(orders) + len(slow), PATIENCE)
        for chat in chats:
            state = await chat.when("COMPLETED")
            await eventually(lambda chat=chat, state=state: mirrors[chat.id].cursor == state["eventCursor"])
            mirrors[chat.id].assert_equals(state)
        for follower in followers:
            follower.cancel()

    for chat in chats:
        assert await chat.contents() == [text for order in acknowledged[chat.id] for text in (order, "0.0 0.1 ")]
    assert sorted(ledger.entries(ledger_path)) == sorted(orders)
    assert len({event["message"]["id"] for event in delivered}) == len(delivered) == len(orders) + len(slow)
    for chat in slow:
        assert (await run_when(chat.client, chat.run_id, "COMPLETED"))["attempt"] == 1
        assert (await chat.contents())[1] == "Before, and after."
    assert not [process for process in processes if "ERROR" in process.logs]


@pytest.mark.slow
@pytest.mark.parametrize("form", ["postgresql://postgres@{hosts}/{name}", "user=postgres dbname={name} {keywords}"])
async def test_of_several_hosts_the_one_that_takes_writes_is_used(form, postgres, database_url):
    name = database_url.partition("?")[0].rpartition("/")[2]
    with temporary_postgres() as standby, socket.create_server(("127.0.0.1", 0)) as silent:
        await sql(standby.url, f"CREATE DATABASE {name}")
        await sql(standby.url, f"ALTER DATABASE {name} SET default_transaction_read_only = on")

        def url_of(*hosts):
            return form.format(
                name=name,
                hosts=",".join(f"{str(host).replace('/', '%2F')}:{port}" for host, port in hosts),
                keywords="host={} port={}".format(*(",".join(map(str, each)) for each in zip(*hosts, strict=True))),
            )

        connection = await connect_once(
            url_of(silent.getsockname(), (standby.socket_dir, 5432), (postgres.socket_dir, 5432))
        )
        assert await connection.fetchval("SHOW unix_socket_directories") == str(postgres.socket_dir)
        await connection.close()
        with pytest.raises(StartupError, match="Cannot connect to Postgres: None of the hosts"):
            await connect_once(url_of((standby.socket_dir, 5432), (standby.socket_dir, 5432)))
