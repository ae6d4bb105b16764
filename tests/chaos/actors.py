"""The model, the writers and the subscribers of the chaos test."""

import asyncio
import random
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from uuid import UUID

import httpx2
import websockets

from gql_server.conversations.sessions.rows import INDEXED_AT_ONCE
from gql_server.testing.model import Drop, HttpError, ToolCall
from tests.support.clients import Client
from tests.support.conversation import AGENT_MESSAGES, EVENTS, Mirror, attempt
from tests.support.files import post_file

# A plan's kind, its share of the messages, and the agent that it goes to.
KINDS = {
    "plain": (44, "talker"),
    "secret": (4, "talker"),
    "overloaded": (5, "talker"),
    "dropped": (5, "talker"),
    "refused": (2, "talker"),
    "cancelled": (4, "talker"),
    "long": (4, "talker"),
    "file": (2, "talker"),
    "tool": (6, "clerk"),
    "background": (6, "courier"),
    "approval": (4, "careful"),
    "staff": (3, "guarded"),
    "subagent": (4, "boss"),
    "note": (4, "keeper"),
    "lookup": (3, "librarian"),
}
# The tool that each agent calls before it answers, and the name of its argument.
CALLS = {
    **dict.fromkeys(["clerk", "courier", "careful", "guarded"], ("record", "entry")),
    "boss": ("careful", "task"),
    "keeper": ("remember", "text"),
    "counter": ("tally", "entry"),
    "librarian": ("search_knowledge", "query"),
}
PART_EVENTS = EVENTS.replace("after: $after)", "after: $after, partEvents: true)").replace(
    "... on MessageDeleted",
    """... on PartChanged { messageId revision part {
      __typename id ... on TextPart { text } ... on ToolCallPart { name arguments status result subrun { id } }
    } }
    ... on MessageDeleted""",
)
RATE = 'mutation($id: ID!) { rateMessage(input: {id: $id, rating: DOWN, comment: "Wrong."}) { __typename } }'
# The mark of a prompt that says that the bucket did not give a file. Like other marks, a summary keeps it.
FILE_WITHHELD = "00000000"
# A "secret" message and its reply end with this key, which their agent's guard replaces.
KEY, KEY_MARK = "sk-planted0planted1planted2", "[secret]"
NETWORK_FAULTS = (OSError, httpx2.TransportError, websockets.WebSocketException)


@dataclass
class Plan:
    id: str
    kind: str
    pause: float
    run_id: str | None = None
    # The id of the reply that was rated after this message was sent.
    rated: str | None = None

    @property
    def label(self):
        return f"{self.kind} {self.id}"

    @property
    def content(self):
        """A long one overfills the model's window, and has a last word that only a job can index."""
        if self.kind == "long":
            return f"{self.label}{' and on' * (INDEXED_AT_ONCE // 7)} {self.last_word}"
        return f"{self.label} {KEY}" if self.kind == "secret" else self.label

    @property
    def last_word(self):
        return f"last{self.id[-12:]}"

    @property
    def mark(self):
        """What a summary keeps of it."""
        return self.id[:8]

    @property
    def file_mark(self):
        return self.id[-8:]


def new_id(rng):
    return str(UUID(int=rng.getrandbits(128)))


def plan_messages(rng, count, seconds_apart):
    kinds = rng.choices(list(KINDS), [share for share, _ in KINDS.values()], k=count)
    return [Plan(new_id(rng), kind, rng.uniform(0, 2 * seconds_apart)) for kind in kinds]


class Script:
    """Each answer's words carry its request's number, so that text from two attempts can't pass for one."""

    def __init__(self):
        # Both by the label of the newest message: the answers given, and the marks that the prompts held.
        self.answers = defaultdict(list)
        self.shown = defaultdict(set)

    def __call__(self, request):
        agent, turns = request.body["model"], request.turns
        marks = set(re.findall(r"\b[0-9a-f]{8}\b", " ".join(text for _, text in turns)))
        if any("The store that holds files failed" in text for _, text in turns):
            marks.add(FILE_WITHHELD)
        if agent == "scribe":
            return " ".join(["Of", *sorted(marks)])
        said = next(text for role, text in reversed(turns) if role == "user")
        if said.endswith("</label:tool_result>"):
            return ["0.0 ", 0.04, "0.1 "]
        label = re.findall(r"\btick\b|\b[a-z]+ [0-9a-f-]{36}", said)[-1]
        kind, answers = label.split()[0], self.answers[label]
        self.shown[label] |= marks
        if agent in CALLS and turns[-1][0] != "tool":
            tool, argument = CALLS[agent]
            return [0.2 * (kind == "steer"), ToolCall(tool, {argument: label})]
        if agent == "seller" and "sign_in_to_crm" in request.tool_names:
            return [ToolCall("sign_in_to_crm", {})]
        if agent == "seller" and (turns[-1][0] != "tool" or "has signed in" in turns[-1][1]):
            return [ToolCall("add_note", {})]
        words = [f"{len(answers)}.{number} " for number in range(5)]
        words += [KEY[:12], KEY[12:]] if kind == "secret" else []
        answers.append("".join(words).replace(KEY, KEY_MARK))
        if kind == "refused":
            return [HttpError(400)]
        if kind == "overloaded" and len(answers) == 1:
            return [HttpError(503)]
        # A second answer is slow, so that the worker that froze over the first wakes up in the middle of it.
        pause = 0.4 if kind == "plain" and len(answers) == 2 else 0.04
        steps = [step for word in words for step in (word, pause)]
        return [*steps[:6], Drop()] if kind == "dropped" and len(answers) == 1 else steps


async def persist(rng, servers, request):
    """Repeats a request, on any server, until it is answered."""
    while True:
        with suppress(*NETWORK_FAULTS):
            if (result := await request(rng.choice(servers))) != "UNAVAILABLE":
                return result
        await asyncio.sleep(0.2)


async def must(rng, servers, name, id=None, /, **input):
    result = await persist(rng, servers, lambda server: attempt(server, name, id, **input))
    assert isinstance(result, dict), f"{name}: {result}"
    return result


async def ask(rng, servers, query, /, *expected_codes, **variables):
    """Returns the data, or the code of an error that is expected."""

    async def request(server):
        response = await server.execute(query, **variables)
        if "errors" not in response:
            return response["data"]
        code = response["errors"][0]["extensions"]["code"]
        assert code in ("UNAVAILABLE", *expected_codes), response
        return code

    return await persist(rng, servers, request)


async def send(rng, servers, id, kind, **input):
    """Returns the run's id."""
    return (await must(rng, servers, "enqueueMessage", id=id, **{"content": f"{kind} {id}"} | input))["run"]["id"]


async def write(seed, servers, session_id, plans, agents, mirror):
    rng = random.Random(seed)
    for plan in plans:
        await asyncio.sleep(plan.pause)
        input = {"sessionId": session_id, "content": plan.content, "agentId": agents[KINDS[plan.kind][1]]}
        if plan.kind == "file":
            input["fileIds"] = [await persist(rng, servers, partial(_upload, plan.file_mark, session_id))]
        plan.run_id = await send(rng, servers, plan.id, plan.kind, **input)
        if plan.kind == "cancelled":
            await asyncio.sleep(rng.uniform(0, 0.3))
            await must(rng, servers, "cancelRun", plan.run_id)
        # Not the newest, whose run may not have ended.
        replies = [message["id"] for message in mirror.messages if message["role"] == "ASSISTANT"][:-1]
        if rng.random() < 0.1 and replies:
            assert await persist(rng, servers, partial(_rate, replies[-1])) == "RATED"
            plan.rated = replies[-1]


async def _upload(text, owner, server):
    response = await post_file(server, "note.txt", text.encode(), owner=owner)
    assert response.status_code in (201, 503), response.text
    return response.json().get("id", "UNAVAILABLE")


async def _rate(id, server):
    response = await server.execute(RATE, id=id)
    return response["errors"][0]["extensions"]["code"] if "errors" in response else "RATED"


async def approve_all(seed, servers):
    rng = random.Random(seed)
    query = "{ interrupts(status: PENDING, first: 100) { nodes { id kind } } }"
    while True:
        data = (await persist(rng, servers, lambda server: server.execute(query))).get("data")
        for interrupt in data["interrupts"]["nodes"] if data else ():
            if interrupt["kind"] == "APPROVAL":
                await must(rng, servers, "resolveInterrupt", id=interrupt["id"], approved=True)
        await asyncio.sleep(0.2)


async def follow(seed, servers, query, variables, handle):
    """Subscribes anew, with `variables()`, whenever the socket breaks and now and then without cause."""
    rng = random.Random(seed)
    while True:
        server = rng.choice(servers)
        client = Client(server.url, server.token)
        try:
            with suppress(*NETWORK_FAULTS):
                subscription = await client.subscribe(query, **variables())
                for _ in range(rng.randint(1, 300)):
                    frame = await subscription.frames.get()
                    if frame["type"] == "closed":
                        break
                    assert frame["type"] == "next" and "errors" not in frame["payload"], frame
                    await handle(*frame["payload"]["data"].values())
        finally:
            await client.close()
        await asyncio.sleep(0.2)


class PartMirror(Mirror):
    """For a subscriber with `partEvents`."""

    part_changes = 0

    async def apply(self, event, conversation):
        if event["__typename"] == "PartChanged":
            message = self._messages.get(event["messageId"])
            if message and message["revision"] == event["revision"] - 1:
                parts = list({part["id"]: part for part in [*message["parts"], event["part"]]}.values())
                content = "".join(part["text"] for part in parts if part["__typename"] == "TextPart")
                message.update(parts=parts, content=content, revision=event["revision"])
                self.part_changes += 1
        await super().apply(event, conversation)


def has_ended(mirror, plan):
    run = mirror._runs.get(plan.run_id, {})
    assert run.get("status") in ("COMPLETED", "FAILED", "ABORTED"), (plan, run)
    return True


def follow_session(seed, servers, session_id, mirror, newest_answers):
    """Notes, for each reply, the number of the newest answer that it has shown."""

    async def handle(event):
        await mirror.apply(event, None)
        for message in mirror.messages:
            if message["role"] == "ASSISTANT" and (words := message["content"].removesuffix(KEY_MARK).split()):
                answer = int(words[0].partition(".")[0])
                assert words == [f"{answer}.{number}" for number in range(len(words))], "attempts were joined"
                newest_answers[message["id"]] = max(newest_answers[message["id"]], answer)

    query = PART_EVENTS if isinstance(mirror, PartMirror) else EVENTS
    return follow(seed, servers, query, lambda: {"id": session_id, "after": mirror.cursor}, handle)


def follow_replies(seed, servers, start, received):
    async def handle(event):
        received.append(event)

    def variables():
        return {"after": received[-1]["cursor"] if received else start}

    return follow(seed, servers, AGENT_MESSAGES, variables, handle)
