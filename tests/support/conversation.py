"""A session as a client drives it, and a client's copy of it that is kept by events alone."""

from gql_server.base.values import new_id
from gql_server.testing.waiting import eventually

FRAGMENTS = """
fragment Message on Message {
  id role state content revision sequence inTranscript
  parts {
    __typename id
    ... on TextPart { text }
    ... on ReasoningPart { text }
    ... on ToolCallPart { name arguments status result subrun { id } }
  }
}
fragment Run on Run { id kind name status attempt dropped chainFinished error { code message } }
"""

STATE = (
    """query($id: ID!) { session(id: $id) {
  status title messageCount eventCursor lastMessage { id }
  messages(last: 500) { nodes { ...Message } }
  queuedMessages { id content }
  runs(last: 500, includeDropped: true) { nodes { ...Run } }
  pendingInterrupts { id kind request run { id name } }
} }"""
    + FRAGMENTS
)

EVENTS = (
    """subscription($id: ID!, $after: String) { sessionEvents(sessionId: $id, after: $after) {
  __typename cursor
  ... on MessageChanged { message { ...Message } }
  ... on MessageDelta { messageId revision partId text }
  ... on MessageDeleted { messageId }
  ... on RunChanged { run { ...Run } }
  ... on InterruptChanged { interrupt { id interruptStatus: status } }
  ... on TranscriptChanged { keptThroughSequence }
  ... on SessionChanged { session { sessionStatus: status } }
} }"""
    + FRAGMENTS
)

RUN = (
    """query($id: ID!) { run(id: $id) {
  ...Run usage { inputTokens outputTokens } chainText children { id } handoffs { ...Run }
  messages { nodes {
    ...Message parts { ... on CommandPart { command output exitCode } ... on SubagentPart { run { id } } }
  } }
} }"""
    + FRAGMENTS
)

AGENT_MESSAGES = """subscription($after: String, $roles: [Role!]! = [ASSISTANT], $session: ID, $agent: ID) {
  agentMessage(after: $after, roles: $roles, sessionId: $session, agentId: $agent) {
    cursor message { id content isTeamMessage agent { handle } }
  }
}"""

_RESULTS = {
    "enqueueMessage": "message { id state } run { id } session { id }",
    "createAgent": "agent { id }",
    "updateAgent": "agent { id }",
    "createTeam": "team { id }",
    "resolveInterrupt": "interrupt { id status }",
    "cancelInterrupt": "interrupt { id status }",
    **dict.fromkeys(["appendMessage", "updateMessage"], "message { id sequence }"),
    **dict.fromkeys(["cancelRun", "retryRun", "regenerateMessage"], "run { id status }"),
    **dict.fromkeys(["deleteMessage", "deleteSession", "deleteAgent"], "deletedId"),
}


def _mutation(name, id, input):
    result = _RESULTS.get(name, "session { id }")
    if id is None:
        declared, passed, value = f"{name[0].upper()}{name[1:]}Input", "input", input
    else:
        declared, passed, value = "ID", "messageId" if name == "rewindSession" else "id", id
    return f"mutation($value: {declared}!) {{ {name}({passed}: $value) {{ {result} }} }}", value


async def attempt(client, name, id=None, /, **input):
    """Calls a mutation with an id or an input. Returns its payload, or else its error's code."""
    query, value = _mutation(name, id, input)
    response = await client.execute(query, value=value)
    return response["errors"][0]["extensions"]["code"] if "errors" in response else response["data"][name]


async def mutate(client, name, id=None, /, **input):
    """Returns the payload, or the one object in it."""
    query, value = _mutation(name, id, input)
    payload = (await client.data(query, value=value))[name]
    return payload if len(payload) > 1 else next(iter(payload.values()))


async def create_agent(client, handle, **input):
    defaults = {"handle": handle, "name": handle.title(), "model": f"lab:{handle}"}
    return (await mutate(client, "createAgent", **defaults | input))["id"]


async def read_run(client, id):
    return (await client.data(RUN, id=id))["run"]


async def run_when(client, id, status, timeout=30):
    async def check():
        run = await read_run(client, id)
        assert run["status"] == status, run
        return run

    return await eventually(check, timeout)


def reply_of(run):
    last = run["messages"]["nodes"][-1:]
    return next((message for message in last if message["role"] == "ASSISTANT"), {"parts": []})


def parts_of(run):
    """The parts of the run's reply, for comparing: a text as it is, anything else as a tuple."""
    return [_brief(part) for part in reply_of(run)["parts"]]


def _brief(part):
    match part["__typename"]:
        case "TextPart":
            return part["text"]
        case "ReasoningPart":
            return ("reasoning", part["text"])
        case "CommandPart":
            return (part["command"], part["output"], part["exitCode"])
        case "SubagentPart":
            return ("subagent",)
    return (part["name"], part["arguments"], part["status"], part["result"])


async def send(client, content, **input):
    """Sends a message, which starts a session unless the input names one. Returns the ids of the session and run."""
    payload = await mutate(client, "enqueueMessage", content=content, **input)
    return payload["session"]["id"], payload["run"]["id"]


async def reply_to(client, content, **input):
    """Sends a message. Returns the last text of its session, once its run is complete."""
    session_id, run_id = await send(client, content, **input)
    await run_when(client, run_id, "COMPLETED")
    return (await Conversation(client, session_id).contents())[-1]


class Conversation:
    """`run_id` is the run of the latest send. `timeout` is how long it waits for a run, in seconds."""

    def __init__(self, client, id):
        self.client = client
        self.id = id
        self.run_id = None
        self.timeout = 30

    @classmethod
    async def start(cls, client, **input):
        return cls(client, (await mutate(client, "createSession", **input))["id"])

    @classmethod
    async def with_model(cls, client, model, paths=(), **agent):
        """A session with a new agent on that model."""
        agent_id = await create_agent(client, f"a{new_id()[-8:]}", **{"name": "Agent", "model": model, **agent})
        chat = await cls.start(client, agentIds=[agent_id], accessiblePaths=list(map(str, paths)))
        chat.timeout = 90  # The provider may have to load a library or start a process.
        return chat

    async def send(self, content, **input):
        """Returns the run's id."""
        _, self.run_id = await send(self.client, content, sessionId=self.id, **input)
        return self.run_id

    async def ask(self, content, status="COMPLETED", **input):
        """Returns the run, once it has that status."""
        return await run_when(self.client, await self.send(content, **input), status, self.timeout)

    async def finish(self, status="COMPLETED"):
        """Returns the run of the latest send, once it has that status."""
        return await run_when(self.client, self.run_id, status, self.timeout)

    async def interrupts(self):
        """Returns the pending interrupts, once there are any."""

        async def pending():
            state = await self.state()
            for run in state["runs"]["nodes"]:
                if run["id"] == self.run_id and run["status"] == "FAILED":
                    raise RuntimeError(run["error"])
            return state["pendingInterrupts"]

        return await eventually(pending, self.timeout)

    async def resolve(self, interrupt, **answer):
        await mutate(self.client, "resolveInterrupt", id=interrupt["id"], **answer)

    async def append(self, role, content, **input):
        return (await mutate(self.client, "appendMessage", sessionId=self.id, role=role, content=content, **input))[
            "id"
        ]

    async def state(self):
        return (await self.client.data(STATE, id=self.id))["session"]

    async def messages(self):
        return (await self.state())["messages"]["nodes"]

    async def contents(self):
        return [message["content"] for message in await self.messages()]

    async def shows(self, *contents):
        async def check():
            assert await self.contents() == list(contents)
            return True

        await eventually(check)

    async def when(self, status):
        async def check():
            state = await self.state()
            assert state["status"] == status, state
            return state

        return await eventually(check)

    async def events(self, after=None):
        return await self.client.subscribe(EVENTS, id=self.id, after=after)


class Mirror:
    """Applies `sessionEvents` by the rules in the schema."""

    def __init__(self, state):
        self.cursor = state["eventCursor"]
        self._messages = {message["id"]: message for message in state["messages"]["nodes"]}
        self._runs = {run["id"]: run for run in state["runs"]["nodes"]}
        self.status = state["status"]

    @property
    def messages(self):
        return sorted(self._messages.values(), key=lambda message: message["sequence"])

    async def apply(self, event, conversation):
        match event["__typename"]:
            case "MessageChanged" if event["message"]["inTranscript"]:
                self._messages[event["message"]["id"]] = event["message"]
            case "MessageChanged":
                self._messages.pop(event["message"]["id"], None)
            case "MessageDeleted":
                self._messages.pop(event["messageId"], None)
            case "MessageDelta":
                self._append(event)
            case "RunChanged" if event["run"]["kind"] != "SUBAGENT":
                self._runs[event["run"]["id"]] = event["run"]
            case "SessionChanged":
                self.status = event["session"]["sessionStatus"]
            case "TranscriptChanged":
                kept = event["keptThroughSequence"]
                messages = [message for message in self.messages if message["sequence"] <= kept]
                messages += [message for message in await conversation.messages() if message["sequence"] > kept]
                self._messages = {message["id"]: message for message in messages}
        self.cursor = event["cursor"]

    def _append(self, delta):
        message = self._messages.get(delta["messageId"])
        if message and message["revision"] == delta["revision"] - 1:
            [part] = [part for part in message["parts"] if part["id"] == delta["partId"]]
            part["text"] += delta["text"]
            message["revision"] = delta["revision"]
            message["content"] = "".join(part["text"] for part in message["parts"] if part["__typename"] == "TextPart")

    async def follow(self, events, conversation, until):
        """Applies events up to that cursor."""
        while self.cursor != until:
            await self.apply(await events.next(), conversation)

    def assert_equals(self, state):
        assert self.messages == state["messages"]["nodes"]
        assert self._runs == {run["id"]: run for run in state["runs"]["nodes"]}
        assert self.status == state["status"]
