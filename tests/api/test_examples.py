"""Runs the GraphQL examples of the README and the manual, each page in order on a server of its own.

A required variable is filled by its name. A block marked `graphql no-run` is only validated.
"""

import re
import uuid
from pathlib import Path

import pytest
from graphql import NonNullTypeNode, OperationDefinitionNode, OperationType, build_schema, parse, validate

from gql_server.server.api.schema import schema
from gql_server.testing.model import ToolCall
from gql_server.testing.waiting import eventually
from tests.support.conversation import run_when, send
from tests.support.files import upload_file
from tests.support.world import create

ROOT = Path(__file__).parents[2]
SCHEMA = build_schema(schema.as_str())
BLOCK = re.compile(r"^ *```graphql( no-run)?\n(.*?)```", re.DOTALL | re.MULTILINE)
PAGES = {
    str(path.relative_to(ROOT)): blocks
    for path in sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")])
    # That page's queries need its own schema, and tests/extending runs them.
    if path.name != "extending.md" and (blocks := BLOCK.findall(path.read_text(encoding="utf-8")))
}
# Their examples need a configuration of their own. They are validated here, and run by the tests of their features.
RUN_ELSEWHERE = {"docs/accounts.md", "docs/experiments.md", "docs/pending-calls.md", "docs/rollouts.md"}


class Values:
    """Makes the objects that examples name, when they are first named."""

    def __init__(self, server, model):
        self.server, self.model = server, model
        self.known = {"content": "Hello again", "text": "hello"}

    async def get(self, name):
        if name == "id":
            return str(uuid.uuid4())
        if name == "interruptId":
            return await self._pending_interrupt()
        if name not in self.known:
            await self._make_objects()
        return self.known[name]

    async def _make_objects(self):
        server = self.server
        session, run = await send(server, "Hello")
        await run_when(server, run, "COMPLETED")
        data = await server.data("query($id: ID!) { run(id: $id) { messages { nodes { id } } } }", id=run)
        question, reply = (node["id"] for node in data["run"]["messages"]["nodes"])
        agent = await create(server, "createAgent", "agent", handle="example", name="Example", model="echo")
        base = await create(server, "createKnowledgeBase", "knowledgeBase", name="Example")
        self.known |= {
            "sessionId": session,
            "runId": run,
            "fileId": await upload_file(server, "note.txt", b"A note"),
            "userMessageId": question,
            "messageId": reply,
            "agentId": agent,
            "teamId": await create(server, "createTeam", "team", handle="examples", name="Examples", leaderId=agent),
            "knowledgeBaseId": base,
            "documentId": await create(server, "createDocument", "document", knowledgeBaseId=base, title="A", text="B"),
        }

    async def _pending_interrupt(self):
        tools = {"tools": ["list_files"], "approvalTools": ["list_files"]}
        handle = uuid.uuid4().hex
        agent = await create(self.server, "createAgent", "agent", handle=handle, name="A", model="lab:a", **tools)
        self.model.reply(ToolCall("list_files", {"path": "."}))
        _, run = await send(self.server, "Look around", agentId=agent)
        await run_when(self.server, run, "INTERRUPTED")
        data = await self.server.data("query($id: ID!) { run(id: $id) { interrupts { id } } }", id=run)
        return data["run"]["interrupts"][0]["id"]


async def run_example(server, values, source, operation):
    required = [
        definition.variable.name.value
        for definition in operation.variable_definitions or ()
        if isinstance(definition.type, NonNullTypeNode) and not definition.default_value
    ]
    variables = {name: await values.get(name) for name in required}
    request = {"query": source, "variables": variables, "operationName": operation.name and operation.name.value}
    if operation.operation is OperationType.SUBSCRIPTION:
        # `subscribe` returns once the server has begun the stream or refused it.
        subscription = await server.subscribe(source, **variables)
        frames = [subscription.frames.get_nowait() for _ in range(subscription.frames.qsize())]
        assert all(frame["type"] == "next" and "errors" not in frame["payload"] for frame in frames), source
        await subscription.stop()
        return
    response = (await server.http.post("/graphql", json=request)).json()
    assert "errors" not in response, source
    if operation.operation is OperationType.MUTATION:
        await eventually(lambda: is_quiet(server))


async def is_quiet(server):
    """A reader is slower than the runs that an example starts."""
    return not (await server.data("{ sessions(status: RUNNING) { totalCount } }"))["sessions"]["totalCount"]


def test_the_api_guide_is_among_the_pages():
    assert len(PAGES["docs/api.md"]) > 10


@pytest.mark.parametrize("page", PAGES)
async def test_examples(page, start_server, model):
    server = await start_server(model="echo")
    values = Values(server, model)
    for only_validated, source in PAGES[page]:
        document = parse(source)
        assert validate(SCHEMA, document) == [], source
        for definition in document.definitions:
            if isinstance(definition, OperationDefinitionNode) and not only_validated and page not in RUN_ELSEWHERE:
                await run_example(server, values, source, definition)
