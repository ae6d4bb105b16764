"""A support desk: an admin, two of the staff and a customer, whose agent can refund and ask for a person."""

from dataclasses import dataclass

from gql_server.catalog.auth.keys import create_key
from gql_server.testing.model import ToolCall
from tests.support.conversation import Conversation, create_agent

TOOLS = {"tools": {"refund": {"target": "tests.support.desk:refund"}}}
CALLS = {
    "refund": ToolCall("refund", {"order": "A-17"}),
    "human": ToolCall("ask_for_human", {"reason": "They want a person."}),
    "question": ToolCall("ask_user", {"question": "Which order?"}),
}


def refund(order: str) -> str:
    """Refunds an order."""
    return f"Refunded {order}."


def script(request):
    role, _ = request.turns[-1]
    return [CALLS.get(request.last_user_text, "Noted.")] if role == "user" else ["Done."]


@dataclass
class Desk:
    server: object
    admin: object
    sam: object
    sue: object
    ada: object
    agent_id: str
    # Each person's key: its id, and its secret.
    keys: dict

    @classmethod
    async def open(cls, start_server, model, config=None):
        model.script = script
        server = await start_server(TOOLS | (config or {}), require_auth=True)
        keys = {}
        for role, name in (("ADMIN", "alex"), ("STAFF", "sam"), ("STAFF", "sue"), ("USER", "ada")):
            key, secret = await create_key(server.backend.db, "default", role, name)
            keys[name] = key.id, secret
        admin, *others = (server.client(secret) for _, secret in keys.values())
        tools = {"tools": ["refund", "ask_for_human", "ask_user"], "staffApprovalTools": ["refund"]}
        return cls(server, admin, *others, await create_agent(admin, "help", **tools), keys)

    async def chat(self, text="Hello", status="COMPLETED"):
        """A new session of the customer's, with one turn."""
        chat = await Conversation.start(self.ada, agentIds=[self.agent_id])
        await chat.ask(text, status)
        return chat

    def on_behalf_of(self, owner):
        client = self.server.client(self.keys["alex"][1])
        client.http.headers["X-On-Behalf-Of"] = owner
        return client


async def read(client, chat, selection):
    return (await client.data(f"query($id: ID!) {{ session(id: $id) {{ {selection} }} }}", id=chat.id))["session"]


async def waiting_interrupt(client, chat):
    return (await read(client, chat, "pendingInterrupts { id }"))["pendingInterrupts"][0]["id"]
