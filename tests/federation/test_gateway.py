"""Follows docs/federation.md with an installed wheel, Apollo's composition and Hive's gateway."""

import asyncio
import json
import re
import subprocess
import tomllib
from contextlib import aclosing
from pathlib import Path

from gql_server.server.ops.http_server import bind, listening
from tests.clients import node
from tests.federation.host import Host
from tests.support.clients import Client, data_of
from tests.support.conversation import Conversation
from tests.support.tasks import in_own_task
from web.build import WEB, install_packages

PAGE = (Path(__file__).parents[2] / "docs/federation.md").read_text()
SEND = """mutation($input: ChatEnqueueMessageInput!) {
  chatEnqueueMessage(input: $input) { session { __typename id } run { id } }
}"""


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


async def start_gateway(stack, directory, **env):
    with node.one_process_at_a_time():
        await asyncio.to_thread(install_packages, WEB / "federation", tools=True)
    (directory / "node_modules").symlink_to(WEB / "federation/node_modules")
    (directory / "gateway.mjs").write_text(*blocks("js"))
    process = await asyncio.create_subprocess_exec(
        "node", "gateway.mjs", cwd=directory, env=node.environment() | env | {"PORT": "0"}, stdout=subprocess.PIPE
    )
    stack.push_async_callback(process.wait)
    stack.callback(lambda: process.returncode is None and process.kill())
    async for line in process.stdout:
        if announced := re.search(r"(http://\S+)/graphql", line.decode()):
            stack.push_async_callback((gateway := Client(announced[1])).close)
            return gateway
    raise AssertionError("The gateway did not start. Its errors are in the captured output.")


async def replies(client, after):
    """The results of the page's subscription."""
    request = {"query": blocks("graphql supergraph")[1], "variables": {"after": after}}
    async with client.http.stream(
        "POST", "/graphql", json=request, headers={"Accept": "text/event-stream"}
    ) as response:
        async for line in response.aiter_lines():
            if line.startswith("data: {"):
                yield data_of(json.loads(line.removeprefix("data:")))["chatAgentMessage"]


async def test_a_join_and_a_resumed_subscription_pass_through_a_gateway(
    installed, cli, spawn, stack, database_url, tmp_path
):
    command, [config] = installed / "gql-server", blocks("toml")
    (tmp_path / "gql-server.toml").write_text(config)
    (tmp_path / "host.graphql").write_text(*blocks("graphql host"))
    path = {"PATH": f"{installed}:/usr/bin:/bin"}
    printed = await cli("-ec", *blocks("sh"), command="sh", env=path)
    assert printed.returncode == 0, printed.stderr
    server = await spawn("serve", "--require-auth", config=tomllib.loads(config), command=command)

    host = Host()
    listener = stack.enter_context(bind("127.0.0.1", 0, "--port"))
    await stack.enter_async_context(in_own_task(listening(host, listener, 2**20)))
    host_url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    gateway = await start_gateway(stack, tmp_path, HOST_URL=host_url, CHAT_URL=server.url)

    async def new_key(subject):
        made = await cli(
            *("keys", "create", "--tenant", "default", "--role", "user", "--subject", subject),
            env={"GQL_DATABASE_URL": database_url},
            command=command,
        )
        return re.search(r"gqs_\w+", made.stdout)[0]

    adas_key, bobs_key = await asyncio.gather(new_key("ada"), new_key("bob"))
    ada, bob = gateway.client(adas_key), gateway.client(bobs_key)
    start = (await ada.data("{ chatAgentMessageCursor }"))["chatAgentMessageCursor"]
    for client, key, content in ((ada, adas_key, "one"), (bob, bobs_key, "secret")):
        sent = (await client.data(SEND, input={"content": content}))["chatEnqueueMessage"]
        assert sent["session"]["__typename"] == "ChatSession"
        host.chat_ids.append(sent["session"]["id"])
        await Conversation(server.client(key), sent["session"]["id"]).when("COMPLETED")

    bobs = {"title": None, "lastMessage": None}
    assert await ada.data(blocks("graphql supergraph")[0]) == {
        "viewer": {
            "team": {
                "documents": [{"title": "Handbook"}],
                "chats": [{"title": "one", "lastMessage": {"content": "Reply to: one"}}, bobs],
            }
        },
        "chatSessions": {"nodes": [{"title": "one", "owningTeam": {"name": "Support"}}]},
    }
    stranger = await gateway.execute("{ chatViewer { role } }")
    assert stranger["errors"][0]["extensions"]["code"] == "UNAUTHENTICATED"

    chat = Conversation(server.client(adas_key), host.chat_ids[0])
    async with aclosing(replies(ada, start)) as stream:
        got = [await anext(stream)]
        await chat.ask("two")
        got.append(await anext(stream))
        await server.restart()
    await chat.ask("three")
    async with aclosing(replies(ada, got[-1]["cursor"])) as stream:
        got.append(await anext(stream))
        await chat.ask("four")
        got.append(await anext(stream))
    session = {"owningTeam": {"name": "Support"}}
    assert [each["message"] for each in got] == [
        {"content": f"Reply to: {said}", "session": session} for said in ("one", "two", "three", "four")
    ]
