"""A thread that never returns does not keep a process from ending."""

import pytest

from gql_server.testing.model import ToolCall
from gql_server.testing.waiting import eventually
from tests.support.conversation import Conversation, create_agent

pytestmark = pytest.mark.slow

_MODULE = '''
import asyncio, pathlib, threading

def hang(mark: str = "tool") -> None:
    """Never returns."""
    pathlib.Path(__file__).with_name(mark).touch()
    threading.Event().wait()

async def agent(turn):
    return await asyncio.to_thread(hang, "agent")
'''


@pytest.mark.parametrize("command", ["serve", "worker"])
async def test_sigterm_ends_a_process_whose_tool_and_agent_hang(command, spawn, start_server, model, tmp_path):
    (tmp_path / "hanging.py").write_text(_MODULE)
    config = {
        "tools": {"hang": {"target": "hanging:hang"}},
        "providers": {"it": {"kind": "python", "target": "hanging:agent"}},
    }
    process = await spawn(command, config=config, env={"PYTHONPATH": tmp_path})
    server = await start_server(config, worker=False)
    model.reply(ToolCall("hang"))
    for handle, fields in {"a": {"tools": ["hang"]}, "b": {"model": "it"}}.items():
        chat = await Conversation.start(server, agentIds=[await create_agent(server, handle, **fields)])
        await chat.send("hi")
    await eventually(lambda: (tmp_path / "tool").exists() and (tmp_path / "agent").exists(), 60)
    assert await process.stop() == 0
    assert "Exiting without waiting for these threads" in process.logs
