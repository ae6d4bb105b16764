"""A user is shown the answer, not the workings. Each hidden place holds a marker, which no way in may lead them to."""

import asyncio
import json
import re
import sys
import uuid
from functools import partial

import pytest
from graphql import get_named_type, is_abstract_type, is_composite_type

from gql_server import Reasoning as AgentReasoning
from gql_server import ToolError, ToolFinished, ToolStarted, extending
from gql_server.base.scope import Scope
from gql_server.catalog.auth.caller import Caller
from gql_server.server.api.context import Context
from gql_server.server.app import create_app
from gql_server.testing.model import HttpError, Reasoning, ToolCall
from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually
from tests.permissions.cases import ADMIN_ONLY_TYPES
from tests.permissions.walk import EVENT_TYPES, LINKS, Witness, is_for_admins, schema
from tests.support.callers import new_key
from tests.support.conversation import Conversation, create_agent, mutate, read_run, run_when
from tests.support.files import upload_file
from tests.support.streamed_calls import streamed_call
from tests.support.world import create

HIDDEN = re.compile(r"hidden_[a-z]+")
REASONING = {"hidden_reasoning", "hidden_outsidereasoning"}
CALLS = {f"hidden_{name}" for name in ("argument", "result", "toolerror", "script", "passage", "task", "subagent")} | {
    f"hidden_{name}" for name in ("handoff", "outsideargument", "outsideresult", "staffargument", "staffreason")
}
# No setting shows these. The subagent's reasoning follows the subagent's own setting.
ALWAYS = {f"hidden_{name}" for name in ("draft", "command", "output", "summary", "vendor", "exception", "thought")}


def orders(customer: str) -> dict:
    """Lists orders."""
    if customer == "nobody":
        raise ToolError("hidden_toolerror")
    return {"item": "Bell", "fraud_score": "hidden_result"}


def pay(note: str) -> str:
    """Pays."""
    return "hidden_result"


async def outside(turn):
    yield AgentReasoning("hidden_outsidereasoning")
    yield ToolStarted("1", "lookup", {"key": "hidden_outsideargument"})
    yield ToolFinished("1", "hidden_outsideresult")
    raise ValueError("hidden_exception")


CONFIG = {
    # No agent has it, so it is never called.
    "tool_servers": {"crm": {"url": "https://crm.invalid/mcp", "auth": "user"}},
    "limits": {"query_aliases": 10_000, "query_tokens": 100_000, "query_cost": 10**9},
    "tools": {name: {"target": f"{__name__}:{name}"} for name in ("orders", "pay")},
    "providers": {"own": {"kind": "python", "target": f"{__name__}:outside"}},
    "scripts": {"prepare": {"command": [sys.executable, "-c", "print('hidden_script')"]}},
}


def script(database_url, request):
    agent, said = request.body["model"], request.last_user_text
    thought = [Reasoning("hidden_"), 0.06, Reasoning("reasoning hidden_reasoning")]
    if agent == "helper":
        return [HttpError(400, "hidden_vendor")] if "fail" in said else [Reasoning("hidden_thought"), "hidden_subagent"]
    if agent == "back":
        return ["The back office agrees."]
    if request.messages[-1]["role"] == "tool":
        if said.endswith("recall"):
            return [f"Recalled: {request.messages[-1]['content']}"]
        passages = json.loads(request.messages[-1]["content"]) if said.endswith("work") else []
        cited = [passage["marker"] for passage in passages if passage["title"] == "Bells"]
        return [*thought, "It is ", 0.06, f"a bell [{cited[0]}]." if cited else "done."]
    match said.split()[-1]:
        case "work":
            return [
                *thought,
                ToolCall("orders", {"customer": "hidden_argument"}),
                ToolCall("orders", {"customer": "nobody"}),
                ToolCall("helper", {"task": "hidden_task"}),
                ToolCall("helper", {"task": "fail"}),
                ToolCall("search_knowledge", {"query": "bell"}),
            ]
        case "hand":
            return ["One moment. [", 0.06, "@back: hidden_", 0.06, "handoff hidden_handoff] Thanks."]
        case "pay":
            return streamed_call(database_url, "pay", "note", "hidden_staffargument")
        case "ask":
            return streamed_call(database_url, "ask_user", "question", "Which bell?")
        case "recall":
            return [ToolCall("search_sessions", {"query": "moment"})]
        case "fail":
            return [HttpError(401, "Incorrect API key provided: hidden_vendor")]
    return [*thought, "Hello."]


class Shop:
    """Ada's sessions with agents that have workings of every kind."""

    async def open(self, start_server, model, **settings):
        self.server = server = await start_server(CONFIG, require_auth=True, secret_key="k" * 32)
        model.script = partial(script, server.settings.database_url)
        self.admin = admin = server.client((await new_key(server))[1])
        self.ada = server.client((await new_key(server, "USER", "ada"))[1])
        self.base = base = await create(admin, "createKnowledgeBase", "knowledgeBase", name="Help", documentsPerUser=1)
        for title, text in [("Bells", "A bell rings."), ("Staff", "A bell costs us hidden_passage.")]:
            await create(admin, "createDocument", "document", knowledgeBaseId=base, title=title, text=text)
        helper, back = [await create_agent(admin, name, visibility="PRIVATE") for name in ("helper", "back")]
        self.agent = await create_agent(
            admin,
            "clerk",
            tools=["orders", "pay", "ask_user", "search_sessions"],
            staffApprovalTools=["pay"],
            subagentIds=[helper],
            knowledgeBaseIds=[base],
            setupScripts=["prepare"],
            **settings,
        )
        self.outside = await create_agent(admin, "outside", model="own", **settings)
        self.team = await create(
            admin, "createTeam", "team", handle="team", name="Team", leaderId=self.agent, memberIds=[back]
        )
        self.chat = await Conversation.start(self.ada, teamId=self.team)
        return self

    async def converse(self):
        chat, admin = self.chat, self.admin
        worked = await chat.ask("work")
        handed = await chat.ask("hand")

        async def has_finished():
            return (await read_run(self.ada, handed["id"]))["chainFinished"]

        await eventually(has_finished)
        paying = await chat.ask("pay", "INTERRUPTED")
        [approval] = (await chat.state())["pendingInterrupts"]
        await mutate(admin, "resolveInterrupt", id=approval["id"], approved=False, response="hidden_staffreason")
        await run_when(self.ada, paying["id"], "COMPLETED")
        await mutate(self.ada, "cancelRun", (await chat.ask("ask", "INTERRUPTED"))["id"])
        failed = await chat.ask("fail", "FAILED")
        crashed = await chat.ask("crash", "FAILED", agentId=self.outside)
        staff = Conversation(admin, chat.id)
        command = {"command": "hidden_command", "output": "hidden_output", "exitCode": 0}
        await staff.append("ASSISTANT", "Checked.", parts=[{"command": command}])
        await chat.append("USER", "Here.", fileIds=[await upload_file(self.ada, "note.txt", b"Mine.")])
        deleted = await chat.append("USER", "Never mind.", alternativeToId=await chat.append("USER", "Wait."))
        await mutate(self.ada, "deleteMessage", deleted)
        draft = await staff.append("ASSISTANT", "hidden_draft", state="DRAFT")
        other = await Conversation.start(self.ada, agentIds=[self.agent])
        recalled = await other.ask("recall")
        assert "One moment." in recalled["chainText"]
        await other.ask("ask", "INTERRUPTED")
        [question] = (await other.state())["pendingInterrupts"]
        queued = await other.send("wait")
        question_id, reply_id = (message["id"] for message in worked["messages"]["nodes"])
        url = self.server.settings.database_url
        await sql(
            url,
            """WITH retried AS (
                UPDATE runs SET last_error = '{"code": "RATE_LIMITED", "message": "hidden_vendor"}' WHERE id = $3
            ), marked AS (UPDATE sessions SET has_summaries = true WHERE id = $1)
            INSERT INTO summaries (tenant_id, session_id, message_id, sequence, text, message_count, dropped)
            VALUES ('default', $1, $2, 2, 'hidden_summary', 2, false)""",
            *(chat.id, reply_id, queued),
        )
        await mutate(self.ada, "forkSession", messageId=reply_id)
        await mutate(admin, "forkSession", messageId=draft)
        await create(self.ada, "rateMessage", "message", id=reply_id, rating="UP")
        self.hidden_ids = [id for (id,) in await sql(url, "SELECT id::text FROM messages WHERE in_subrun")] + [draft]
        self.things = {
            "session": chat.id,
            "agent": self.agent,
            "message": question_id,
            "reply": reply_id,
            "run": worked["id"],
            "subrun": worked["children"][0]["id"],
            "failedRun": failed["id"],
            "crashedRun": crashed["id"],
            "approval": approval["id"],
            "question": question["id"],
            "draft": draft,
            "base": self.base,
        }


class Seeker(Witness):
    """Notes each marker that a caller is shown."""

    def __init__(self, client, things, is_admin=False):
        super().__init__(client, set(), things, is_admin)
        self.found = set()

    def note(self, text):
        self.found |= set(HIDDEN.findall(text))

    def see(self, result):
        self.note(json.dumps(result))
        return super().see(result)


# Every root field that a user may use. A case need not succeed, as a refusal can leak too.
ROOT_CASES = {
    "Query": {
        **{name: [""] for name in ("viewer", "queueCounts", "agents", "teams", "agentMessageCursor", "memories")},
        **{name: [""] for name in ("sessions", "runs", "interrupts", "usage", "ownDocuments", "credentials")},
        "node": ["id: $draft"],
        "agent": ["id: $agent"],
        "team": ['handle: "team"'],
        "session": ["id: $session"],
        "message": ["id: $reply", "id: $draft"],
        "messages": ["", "sessionId: $session", 'search: "moment"'],
        "agentMessages": ["roles: [USER, ASSISTANT, SYSTEM]"],
        "run": ["id: $subrun", "id: $failedRun"],
    },
    "Subscription": {
        "agentMessage": ["roles: [USER, ASSISTANT], after: $feedCursor"],
        "sessionEvents": [
            f"sessionId: $session, after: $eventCursor, partEvents: {flag}, argumentEvents: {flag}"
            for flag in ("true", "false")
        ],
        "liveSession": ["id: $session"],
        "sessionListEvents": ["after: $feedCursor, runEvents: true"],
    },
    "Mutation": {
        "createSession": ["input: {agentIds: [$agent]}"],
        "updateSession": ['input: {id: $session, title: "Bells"}'],
        "patchSessionState": ["id: $session, patch: []"],
        "rateMessage": ["input: {id: $reply, rating: UP}", "input: {id: $draft, rating: UP}"],
        "updateMessage": ["input: {id: $draft, metadata: {}}", "input: {id: $reply, metadata: {}}"],
        "appendMessage": ['input: {sessionId: $session, role: USER, content: "More."}'],
        "forkSession": ["input: {messageId: $reply}", "input: {messageId: $draft}"],
        "cancelRun": ["id: $failedRun", "id: $crashedRun", "id: $subrun"],
        "resolveInterrupt": ["input: {id: $approval, approved: false}", 'input: {id: $question, response: "Brass."}'],
        "cancelInterrupt": ["id: $approval"],
        "retryRun": ["id: $crashedRun"],
        "selectMessage": ["id: $draft", "id: $reply"],
        "rewindSession": ["messageId: $draft", "messageId: $reply"],
        "regenerateMessage": ["id: $draft", "id: $reply"],
        "enqueueMessage": ['input: {sessionId: $session, content: "hello"}'],
        "deleteMessage": ["id: $draft"],
        "putOwnDocument": ['input: {knowledgeBaseId: $base, source: "mine", text: "Mine."}'],
        "deleteOwnDocument": ["id: $draft"],
        "deleteMemory": ["id: $draft"],
        "setCredential": ['input: {toolServer: "crm", secret: "mine"}'],
        "deleteCredential": ["id: $draft"],
        "claimGuest": ['token: "none"'],
        "finishSignIn": ['callbackUrl: "http://127.0.0.1/?state=none"'],
        "deleteSession": ["id: $session"],
    },
}
TRIED_ROUTES = {
    *("/graphql", "/export", "/agui/{handle}", "/v1/chat/completions"),
    *("/chat/{handle}", "/chat/{handle}/{id:path}", "/chat/{handle}/{id:path}/stream"),
}
ROUTES_THAT_READ_NO_CONVERSATION = {
    *("/widget.js", "/client.tgz"),
    *("/", "/assets/{name}", "/graphiql-assets/{name}", "/healthz", "/readyz", "/metrics"),
    *("/guests", "/import", "/files", "/files/{id}", "/v1/models", "/v1/models/{handle}"),
    *("/agui/{handle}/cancel", "/chat/{handle}/{id:path}/stop", "/v1/chat/completions/{id}/cancel"),
}
EMPTY_LINKS = {
    # These are empty for every user.
    *("Agent__knowledgeBases", "Agent__versions", "Run__agentSnapshot", "Run__modelCalls", "Session__effects"),
    *("Agent__draft", "Agent__rollout", "Agent__labelling", "Session__labels"),
    "Message__staffFeedback",
    # These are empty in this shop. They lead to numbers, or to a type that another link leads to.
    *("Agent__subagents", "Run__joinedRun", "Run__omissions", "SubagentPart__run", "UsageRow__agent", "Viewer__budget"),
}


def links_open_to_users():
    """As "Type__field": those of every type that a user's root fields lead to."""
    roots = (schema.type_map[root].fields[name] for root, cases in ROOT_CASES.items() for name in cases)
    unvisited, visited = [get_named_type(field.type) for field in roots], set(ADMIN_ONLY_TYPES)
    while unvisited:
        if (type_ := unvisited.pop()).name not in visited and is_composite_type(type_):
            visited.add(type_.name)
            if is_abstract_type(type_):
                unvisited += schema.get_possible_types(type_)
            else:
                unvisited += (get_named_type(field.type) for field in type_.fields.values())
    return {link for link in LINKS if link.partition("__")[0] in visited - ADMIN_ONLY_TYPES}


def test_each_root_field_and_route_is_tried(make_settings):
    for root, cases in ROOT_CASES.items():
        assert set(cases) == {name for name in schema.type_map[root].fields if not is_for_admins(root, name)}
    assert {
        route.path for route in create_app(make_settings()).routes
    } == TRIED_ROUTES | ROUTES_THAT_READ_NO_CONVERSATION
    functions = {name for name in extending.__all__ if name.islower()}
    assert functions == {"enqueue_message", "read_messages", "read_session", "read_sessions"}


async def subscribe_to_all(seeker):
    cases = ROOT_CASES["Subscription"]
    things = seeker.things
    with_parts = await Conversation(seeker.client, things["session"]).events(things["eventCursor"])
    return [("", with_parts)] + [(name, await seeker.subscribe(name, case)) for name in cases for case in cases[name]]


async def read_out(seeker, subscriptions):
    """Each has shown all that came before the last message once it shows that one, or else the last title."""
    for name, subscription in subscriptions:
        last = "Last title" if name == "sessionListEvents" else "The end."
        while True:
            frame = await subscription.frame()
            assert frame["type"] == "next", frame
            if last in json.dumps(seeker.see(frame["payload"])):
                break
        await subscription.socket.close()


async def ask_all(seeker, root):
    for name, cases in ROOT_CASES[root].items():
        for case in cases:
            await seeker.ask(root, name, case, follow_nodes=True)


async def try_routes(seeker, shop):
    http = seeker.client.http

    async def note(sending, status=200):
        response = await sending
        assert response.status_code == status, response.text
        seeker.note(response.text)

    async def chat(handle, word):
        id, said = str(uuid.uuid4()), {"id": str(uuid.uuid4()), "role": "user"}
        ui_message = said | {"parts": [{"type": "text", "text": word}]}
        await note(http.post(f"/chat/{handle}", json={"id": id, "messages": [ui_message]}))
        await note(http.get(f"/chat/{handle}/{id}"))
        await note(http.get(f"/chat/{handle}/{id}/stream"), 204)
        run = {"threadId": str(uuid.uuid4()), "runId": "1", "messages": [said | {"id": "1", "content": word}]}
        await note(http.post(f"/agui/{handle}", json=run))
        completion = {"model": handle, "stream": True, "messages": [{"role": "user", "content": word}]}
        await note(http.post("/v1/chat/completions", json=completion))

    for format in ("gql-server", "openai", "openai-messages"):
        await note(http.get("/export", params={"format": format, "session": shop.chat.id}))
    await note(http.get(f"/chat/clerk/{shop.chat.id}"))
    await asyncio.gather(chat("clerk", "work"), chat("clerk", "hand"), chat("clerk", "fail"), chat("outside", "crash"))


async def try_extending(seeker, shop):
    context = Context(shop.server.backend, Caller(Scope("default", "ada")))
    seeker.note(repr(await extending.read_messages(context, shop.chat.id)))
    seeker.note(repr([await extending.read_session(context, shop.chat.id), await extending.read_sessions(context)]))
    repeated = {"id": str(uuid.uuid4()), "agent_id": shop.outside}
    sent = await extending.enqueue_message(context, "crash", **repeated)
    await run_when(shop.ada, sent.run.id, "FAILED")
    seeker.note(repr(await extending.enqueue_message(context, "crash", **repeated)))


async def start_seeking(shop, client, is_admin=False):
    start = await client.data(
        "query($id: ID!) { session(id: $id) { eventCursor } agentMessageCursor }", id=shop.chat.id
    )
    things = {"eventCursor": start["session"]["eventCursor"], "feedCursor": start["agentMessageCursor"]}
    seeker = Seeker(client, things | {"session": shop.chat.id}, is_admin)
    return seeker, await subscribe_to_all(seeker)


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    ("settings", "disclosed"),
    [({}, set()), ({"visibleTools": ["*"], "showReasoning": True}, REASONING | CALLS)],
    ids=["by default", "with everything shown"],
)
async def test_a_user_finds_only_what_the_agent_discloses(start_server, model, settings, disclosed):
    shop = await Shop().open(start_server, model, **settings)
    # They follow with the same documents at the same time, so a result that was shared would cross over.
    staff, staffs_events = await start_seeking(shop, shop.admin, is_admin=True)
    ada, live_events = await start_seeking(shop, shop.ada)
    await shop.converse()
    await shop.chat.append("USER", "The end.")
    await mutate(shop.ada, "updateSession", id=shop.chat.id, title="Last title")
    for seeker, subscriptions in [(staff, staffs_events), (ada, live_events), (ada, await subscribe_to_all(ada))]:
        seeker.things |= shop.things
        await read_out(seeker, subscriptions)
    await staff.crawl()
    assert staff.found == REASONING | CALLS | ALWAYS

    await ask_all(ada, "Query")
    await ada.crawl()
    for id in shop.hidden_ids:
        await ada.ask("Query", "node", "id: $id", follow_nodes=True, id=id)
    await try_routes(ada, shop)
    await try_extending(ada, shop)
    for word in {"hidden_draft", "hidden_handoff", "hidden_subagent", "hidden_result"} - disclosed:
        hits = await shop.ada.data("query($word: String) { messages(search: $word) { totalCount } }", word=word)
        assert hits["messages"]["totalCount"] == 0, word
    await ask_all(ada, "Mutation")

    assert ada.found == disclosed
    # Every field of each type that she met was selected, so a new one is tried. A new link must be filled above.
    assert links_open_to_users() - ada.links == EMPTY_LINKS
    assert EVENT_TYPES - ada.types == {"SessionDeleted"}
