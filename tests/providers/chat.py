"""A session with one agent, through the GraphQL API."""

from gql_server.base.values import new_id
from tests.support.waiting import eventually

_PARTS = """parts { __typename ... on TextPart { text } ... on ReasoningPart { text } ... on SubagentPart { run { id } }
  ... on CommandPart { command output exitCode } ... on ToolCallPart { name arguments status result subrun { id } } }"""
_RUN = f"""query($id: ID!) {{ node(id: $id) {{ ... on Run {{ id name status attempt error {{ code message }}
  usage {{ inputTokens outputTokens }} messages(last: 1) {{ nodes {{ role {_PARTS} }} }} }} }} }}"""
_INTERRUPTS = "query($id: ID!) { session(id: $id) { pendingInterrupts { id kind request run { name } } } }"


class Chat:
    def __init__(self, server, session_id):
        self.server, self.session_id, self.run_id = server, session_id, None

    @classmethod
    async def start(cls, server, model, paths=(), **agent):
        agent = {"handle": f"a{new_id()[-8:]}", "name": "Agent", "model": model, **agent}
        made = await server.data(
            "mutation($i: CreateAgentInput!) { it: createAgent(input: $i) { agent { id } } }", i=agent
        )
        session = {"agentIds": [made["it"]["agent"]["id"]], "accessiblePaths": list(map(str, paths))}
        made = await server.data(
            "mutation($i: CreateSessionInput!) { it: createSession(input: $i) { session { id } } }", i=session
        )
        return cls(server, made["it"]["session"]["id"])

    async def send(self, content):
        message = {"sessionId": self.session_id, "content": content}
        sent = await self.server.data(
            "mutation($i: EnqueueMessageInput!) { it: enqueueMessage(input: $i) { run { id } } }", i=message
        )
        self.run_id = sent["it"]["run"]["id"]

    async def run(self, run_id=None):
        """With `parts`: a text as it is, anything else as a tuple."""
        run = (await self.server.data(_RUN, id=run_id or self.run_id))["node"]
        reply = next((said for said in run["messages"]["nodes"] if said["role"] == "ASSISTANT"), {"parts": []})
        return run | {"reply": reply, "parts": list(map(_brief, reply["parts"]))}

    async def finish(self, status="COMPLETED"):
        async def ended():
            run = await self.run()
            return run["status"] in ("COMPLETED", "FAILED", "ABORTED") and run

        run = await eventually(ended, 90)
        assert run["status"] == status, run
        return run

    async def say(self, content, status="COMPLETED"):
        await self.send(content)
        return await self.finish(status)

    async def interrupts(self):
        async def pending():
            run = await self.run()
            if run["status"] == "FAILED":
                raise RuntimeError(run["error"])
            return (await self.server.data(_INTERRUPTS, id=self.session_id))["session"]["pendingInterrupts"]

        return await eventually(pending, 90)

    async def resolve(self, interrupt, **answer):
        mutation = "mutation($i: ResolveInterruptInput!) { resolveInterrupt(input: $i) { interrupt { id } } }"
        await self.server.data(mutation, i={"id": interrupt["id"], **answer})

    async def cancel(self):
        await self.server.data("mutation($id: ID!) { cancelRun(id: $id) { run { id } } }", id=self.run_id)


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
