import pytest

from gql_server.testing.model import Gate
from tests.guards import house
from tests.support.callers import JWT_CONFIG, SECRET, token
from tests.support.conversation import Conversation, create_agent

VERDICTS = "query($id: ID) { guardVerdicts(sessionId: $id) { nodes { guard stage action } } }"
FROM_50 = {"properties": {"amount": {"type": "number", "minimum": 50}}}
CONFIG = {
    "auth": {"jwt": JWT_CONFIG},
    "tools": {name: {"target": f"{house.__name__}:{name}"} for name in ("refund", "look_up")},
    "providers": {"outside": {"kind": "python", "target": f"{house.__name__}:outside"}},
    "guards": {
        "words": {"target": f"{house.__name__}:words"},
        "slow": {"target": f"{house.__name__}:slow", "stages": ["message"]},
        "hasty": {"target": f"{house.__name__}:slow", "timeout_seconds": 0.05},
        "large": {"tool": "refund", "when": FROM_50, "then": "staff"},
        "never": {"tool": "refund", "then": "deny"},
        "sure": {"tool": "navigate", "then": "owner"},
    },
    "runs": {"title_model": "lab:titles"},
}


class Shop:
    def __init__(self, server):
        self.server = server
        self.db = server.backend.db
        self.admin = server.client(token(sub="sam", role="admin"))
        self.ada = server.client(token())

    async def chat(self, *guards, title="Help", **settings):
        """Ada's session with an agent that has these guards."""
        settings = {"tools": ["refund", "look_up", "ask_user"], "visibleTools": ["*"]} | settings
        self.agent = await create_agent(self.admin, "clerk", guards=list(guards), **settings)
        return await Conversation.start(self.ada, agentIds=[self.agent], title=title)

    async def verdicts(self, session_id=None):
        """Oldest first."""
        nodes = (await self.admin.data(VERDICTS, id=session_id))["guardVerdicts"]["nodes"]
        return [" ".join(node.values()) for node in reversed(nodes)]


@pytest.fixture
async def shop(start_server, monkeypatch, request):
    monkeypatch.setenv("TEST_JWT_SECRET", SECRET)
    for name, value in {"refunded": [], "seen": [], "gate": Gate()}.items():
        monkeypatch.setattr(house, name, value)
    return Shop(await start_server(CONFIG | getattr(request, "param", {})))
