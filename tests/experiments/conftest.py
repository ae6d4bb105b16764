import json
import sys
from types import SimpleNamespace

import pytest

from gql_server.testing.model import ToolCall
from tests.experiments import tools
from tests.support.callers import new_key
from tests.support.conversation import Conversation, create_agent


def script(request):
    """The instructions are a JSON list of calls to make at once. The reply repeats their results."""
    if request.messages[-1]["role"] == "tool":
        last_step = max(place for place, message in enumerate(request.messages) if message.get("tool_calls"))
        return [" | ".join(message["content"] for message in request.messages[last_step + 1 :])]
    instructions = request.turns[0][1].split("\n\n")[0] if request.turns[0][0] == "system" else "Hello."
    if instructions.startswith("[["):
        return [ToolCall(name, arguments) for name, arguments in json.loads(instructions)]
    return [instructions]


def calling(*calls):
    return json.dumps(calls)


@pytest.fixture
def config(tmp_path):
    tools.CALLS.clear()
    functions = {name: f"{tools.__name__}:{name}" for name in ("is_short", "breaks", "forgets_to_return")}
    return {
        "tools": {
            "refund": {"target": f"{tools.__name__}:refund"},
            "slow_refund": {"target": f"{tools.__name__}:refund", "background": True},
            "ship": {"target": f"{tools.__name__}:ship"},
            "look_up": {"target": f"{tools.__name__}:look_up", "read_only": True},
        },
        "providers": {"outside": {"kind": "python", "target": f"{tools.__name__}:outsider"}},
        "scripts": {"touch": {"command": [sys.executable, "-c", f"open({str(tmp_path / 'touched')!r}, 'w')"]}},
        "experiments": {"judge_model": "lab:judge", "functions": functions},
    }


@pytest.fixture
def open_shop(start_server, model, config):
    async def open_shop(more_config=None, **settings):
        """A server, an agent with these settings, and a customer's new chat with it."""
        model.script = script
        admin = await start_server(config | (more_config or {}))
        ada = admin.client((await new_key(admin, "USER", "ada"))[1])
        agent = await create_agent(admin, "desk", **{"instructions": "Old answer."} | settings)
        return SimpleNamespace(admin=admin, ada=ada, agent=agent, chat=await Conversation.start(ada, agentIds=[agent]))

    return open_shop
