"""Random operations on a session agree with a simple tree, and so does a client that only applies events."""

import itertools
import random
from dataclasses import dataclass, field

import pytest

from tests.support.conversation import Mirror, mutate, run_when


@dataclass(eq=False)
class Node:
    parent: "Node | None" = None
    id: str | None = None
    role: str | None = None
    content: str | None = None
    deleted: bool = False
    chosen: "Node | None" = None
    children: list = field(default_factory=list)


class Tree:
    def __init__(self):
        self.root = Node()
        self.nodes = []

    def branch(self):
        node, branch = self.root, []
        while node := node.chosen:
            branch.append(node)
        return branch

    def transcript(self):
        return [node for node in self.branch() if not node.deleted]

    def select(self, node):
        while node.parent:
            node.parent.chosen, node = node, node.parent

    def add(self, message, beside=None):
        parent = beside.parent if beside else [self.root, *self.branch()][-1]
        node = Node(parent, message["id"], message["role"], message["content"])
        parent.children.append(node)
        self.nodes.append(node)
        self.select(node)


class Player:
    def __init__(self, chat, model, seed):
        self.chat, self.server, self.model = chat, chat.client, model
        self.rng, self.tree, self.numbers = random.Random(seed), Tree(), itertools.count()
        model.script = lambda _: ["reply ", str(next(self.numbers))]

    def pick(self, role=None):
        nodes = [node for node in self.tree.nodes if not node.deleted and role in (None, node.role)]
        return self.rng.choice(nodes) if nodes else None

    def assert_prompt_is_transcript_before_reply(self):
        said = "".join(node.content for node in self.tree.transcript()[:-1])
        shown = "".join(text for _, text in self.model.requests[-1].turns).replace("\n", "")
        assert shown.removeprefix("[The conversation begins.]") == said

    async def append(self, beside=None):
        message = {"role": self.rng.choice(["USER", "ASSISTANT"]), "content": f"note {next(self.numbers)}"}
        id = await self.chat.append(*message.values(), alternativeToId=beside and beside.id)
        self.tree.add(message | {"id": id}, beside)

    async def append_alternative(self):
        await self.append(self.pick())

    async def enqueue(self, beside=None):
        run = await self.chat.ask(f"question {next(self.numbers)}", replacesId=beside and beside.id)
        question, reply = run["messages"]["nodes"]
        self.tree.add(question, beside)
        self.tree.add(reply)
        self.assert_prompt_is_transcript_before_reply()

    async def replace(self):
        await self.enqueue(self.pick("USER"))

    async def regenerate(self):
        if (node := self.pick("ASSISTANT")) and node.parent.role == "USER" and not node.parent.deleted:
            run = await mutate(self.server, "regenerateMessage", node.id)
            self.tree.add((await run_when(self.server, run["id"], "COMPLETED"))["messages"]["nodes"][-1], node)
            self.assert_prompt_is_transcript_before_reply()

    async def select(self):
        if node := self.pick():
            await mutate(self.server, "selectMessage", node.id)
            self.tree.select(node)

    async def rewind(self):
        if node := self.pick():
            await mutate(self.server, "rewindSession", node.id)
            self.tree.select(node)
            node.chosen = None

    async def delete(self):
        if node := self.pick():
            await mutate(self.server, "deleteMessage", node.id)
            node.deleted = True

    async def move(self):
        moves = [self.append, self.append_alternative, self.enqueue, self.replace, self.regenerate, self.rewind]
        await self.rng.choice([*moves, self.select, self.select, self.delete])()


LINKS = "query($id: ID!) { session(id: $id) { messages { nodes { parent { id } alternatives { id } } } } }"


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
async def test_random_operations(server, chat, model, seed):
    player, start = Player(chat, model, seed), await chat.state()
    live, events = Mirror(start), await chat.events()
    late = Mirror(await chat.state())
    for _ in range(60):
        await player.move()
        state, expected = await chat.state(), player.tree.transcript()
        assert [(message["id"], message["content"]) for message in state["messages"]["nodes"]] == [
            (node.id, node.content) for node in expected
        ]
        assert state["messageCount"] == len(expected)
        assert state["lastMessage"] == ({"id": expected[-1].id} if expected else None)
        assert (await server.data(LINKS, id=chat.id))["session"]["messages"]["nodes"] == [
            {
                "parent": before and {"id": before.id},
                "alternatives": [{"id": other.id} for other in node.parent.children if not other.deleted],
            }
            for before, node in zip([None, *expected], expected, strict=False)
        ]
        await live.follow(events, chat, state["eventCursor"])
        live.assert_equals(state)
    await late.follow(await chat.events(late.cursor), chat, state["eventCursor"])
    late.assert_equals(state)
