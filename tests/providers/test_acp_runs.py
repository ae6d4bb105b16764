"""An ACP agent behind the real server."""

import pytest

from gql_server.testing.waiting import eventually
from tests.providers.streams import is_alive
from tests.support.conversation import Conversation, mutate, parts_of, read_run


@pytest.fixture
def config(coder, tmp_path):
    scripts = {"before": {"command": ["echo", "ready"]}, "after": {"command": ["sh", "-c", "touch tidied; exit 1"]}}
    return {"providers": {"coder": coder}, "files": {"roots": [str(tmp_path)]}, "scripts": scripts}


async def spread(chat, directory):
    await chat.send("spread")

    async def has_spread():
        return "Spread." in parts_of(await read_run(chat.client, chat.run_id))

    await eventually(has_spread, 90)
    pids = (directory / "pids").read_text().split()
    assert list(map(is_alive, pids)) == [True] * 4
    return pids


async def test_timeline_permissions_and_cancel(start_server, config, tmp_path):
    server = await start_server(config)
    chat = await Conversation.with_model(server, "coder", [tmp_path], setupScripts=["before"], cleanupScripts=["after"])
    assert parts_of(await chat.ask("work")) == [
        ("before", "ready\n", 0),
        ("reasoning", "Hm."),
        ("Read a.py", {"path": "a.py"}, "SUCCEEDED", "x = 1"),
        ("make 'a b'", "one\ntwo\n", 2),
        ("ls", "a.py\n", 0),
        ("echo out; echo err >&2; exit 3", "out\nerr\n", 3),
        "Saw 'err\\n' and 3.",
        ("after", "", 1),
    ]

    await chat.send("deploy")
    await chat.resolve(*await chat.interrupts(), approved=True)
    assert parts_of(await chat.finish())[1:-1] == [
        ("Deploy", {"command": "make deploy"}, "SUCCEEDED", "deployed"),
        ("make deploy", "deployed", 0),
        "allow_once",
    ]

    (tmp_path / "tidied").unlink()
    pids = await spread(chat, tmp_path)
    await mutate(chat.client, "cancelRun", chat.run_id)
    await eventually(lambda: not any(map(is_alive, pids)))
    await eventually((tmp_path / "tidied").exists)


async def test_a_killed_worker_takes_its_processes_along_and_the_run_starts_a_new_one(spawn, config, tmp_path):
    server = await spawn("serve", config=config | {"runs": {"lease_seconds": 4}})
    for name in ("spread", "wait"):
        (tmp_path / name).mkdir()
    spreading = await Conversation.with_model(server, "coder", [tmp_path / "spread"])
    waiting = await Conversation.with_model(server, "coder", [tmp_path / "wait"])
    await waiting.send("deploy")
    pids = await spread(spreading, tmp_path / "spread")
    [old] = await waiting.interrupts()
    pids.append((tmp_path / "wait/pids").read_text())

    await server.kill()
    await eventually(lambda: not any(map(is_alive, pids)))
    await server.start()
    await mutate(spreading.client, "cancelRun", spreading.run_id)

    async def asked_again():
        return [interrupt for interrupt in await waiting.interrupts() if interrupt != old]

    [new] = await eventually(asked_again, 90)
    assert await waiting.interrupts() == [new]
    await waiting.resolve(new, approved=False, response="Not today.")
    run = await waiting.finish()
    assert parts_of(run) == [
        ("Deploy", {"command": "make deploy"}, "DENIED", "The user denied this call: Not today."),
        "reject_once",
    ]
