"""Tenants and users that hold one of everything, each text marked with whose it is."""

import json
import re
import uuid

from gql_server.testing.model import HttpError, Reasoning, ToolCall
from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually
from tests.support.callers import new_key
from tests.support.files import upload_file
from tests.support.streamed_calls import streamed_call

MARK = re.compile(r"mark_[a-z]+_[a-z]+")
LISTS = ("agents", "teams", "sessions", "messages", "runs")


def script(request, database_url=None):
    """Does what the last word of the user's message says, and repeats its mark. Given the database, calls stream."""
    said = request.last_user_text
    mark = MARK.search(said)[0] if MARK.search(said) else "unmarked"
    if request.messages[-1]["role"] != "tool":
        for tool in (tool["function"] for tool in request.body.get("tools", [])):
            if (said.endswith("delegate") and "helper" in tool["name"]) or (
                said.endswith("ask") and tool["name"] == "ask_user"
            ):
                name, argument = tool["name"], next(iter(tool["parameters"]["properties"]))
                if database_url:
                    return [Reasoning(mark), *streamed_call(database_url, name, argument, mark)]
                return [Reasoning(mark), ToolCall(name, {argument: mark})]
        if said.endswith("hand off"):
            return [f"[@helper: {mark}]"]
        if said.endswith("fail"):
            return [HttpError(400, mark)]
    return [Reasoning(mark), mark, 0.06, f" {mark}"]


async def mutate(client, name, selection, /, **input):
    query = f"mutation($input: {name[0].upper()}{name[1:]}Input!) {{ {name}(input: $input) {{ {selection} }} }}"
    return (await client.data(query, input=input))[name]


async def create(client, name, member, /, **input):
    return (await mutate(client, name, f"{member} {{ id }}", **input))[member]["id"]


class Tenant:
    """`things` names what its users may read, and `admin_things` what they may not."""

    async def build(self, server, name):
        self.server, self.name = server, name
        self.public_mark, self.admin_mark = public, secret = f"mark_{name}_public", f"mark_{name}_admin"
        self.admin = admin = server.client((await new_key(server, tenant=name))[1])
        base = await create(admin, "createKnowledgeBase", "knowledgeBase", name=secret)
        document = await create(
            admin, "createDocument", "document", knowledgeBaseId=base, title=secret, text=f"lore {secret}"
        )
        key = await create(admin, "createApiKey", "apiKey", role="ADMIN", name=secret)
        usual = {"name": public, "model": "lab:scripted", "instructions": secret, "configuration": {"stop": [secret]}}
        helper = await create(admin, "createAgent", "agent", handle="helper", **usual)
        more = {"subagentIds": [helper], "tools": ["ask_user"], "knowledgeBaseIds": [base]}
        agent = await create(admin, "createAgent", "agent", handle="lead", **usual, **more)
        team = await create(admin, "createTeam", "team", handle="team", name=public, leaderId=agent, memberIds=[helper])
        draft = "mutation($input: UpdateAgentInput!) { saveAgentDraft(input: $input) { __typename } }"
        await admin.data(draft, input={"id": helper, "description": secret})
        await mutate(admin, "publishAgent", "__typename", id=helper, percent=1)
        await admin.data("mutation($id: ID!) { rollBackAgent(id: $id) { __typename } }", id=helper)
        await admin.data(draft, input={"id": helper, "description": secret})
        await mutate(admin, "setBudget", "__typename", tokens=1e12)
        shelf = await create(admin, "createKnowledgeBase", "knowledgeBase", name=secret, documentsPerUser=5)
        # The admin's key names no user, and so can't add one through the API.
        own = await create(admin, "createDocument", "document", knowledgeBaseId=shelf, title=secret, text=secret)
        await sql(
            server.settings.database_url, "UPDATE documents SET owner = '', added_by_owner = true WHERE id = $1", own
        )
        self.things = {"shelf": shelf, "agent": agent, "helper": helper, "team": team}
        self.admin_things = {"base": base, "document": document, "key": key}
        self.admin_things["delivery"] = await self._delivery()
        return self

    async def _delivery(self):
        """One to the webhook "app", which waits for its next attempt."""
        [(id,)] = await sql(
            self.server.settings.database_url,
            """INSERT INTO jobs (tenant_id, id, kind, payload, created_at, due_at, status, attempts, error)
            VALUES ($1, gen_random_uuid(), 'webhook:app', '{"type": "run.failed", "data": {}}', now(),
                now() + interval '1 day', 'PENDING', 1, $2) RETURNING id::text""",
            self.name,
            self.admin_mark,
        )
        return id


class User:
    """`things` names what is theirs, and `admin_things` the system message that an admin left in their session."""

    async def join(self, tenant, subject, seed=None):
        """Users with the same seed choose the same ids."""
        self.tenant, self.subject, self.mark = tenant, subject, f"mark_{tenant.name}_{subject}"
        self.client = tenant.server.client((await new_key(tenant.server, "USER", subject, tenant.name))[1])
        self._seed = seed or uuid.uuid4()
        self.things = {
            name: await self._session(name) for name in ("session", "busySession", "spareSession", "failedSession")
        }
        start = await self.client.data(
            "query($id: ID!) { session(id: $id) { eventCursor } agentMessageCursor }", id=self.things["session"]
        )
        self.things |= {"eventCursor": start["session"]["eventCursor"], "feedCursor": start["agentMessageCursor"]}
        return self

    async def converse(self):
        things, admin = self.things, self.tenant.admin
        session = things["session"]
        system = await create(
            admin, "appendMessage", "message", sessionId=session, role="SYSTEM", content=self.tenant.admin_mark
        )
        self.admin_things = {"systemMessage": system}
        things["file"] = await upload_file(self.client, f"{self.mark}.txt", self.mark.encode())
        things["message"], things["run"] = await self._turn("session", "delegate", "COMPLETED")
        await self._turn("session", "hand off", "COMPLETED", "@team ")
        _, last_run = await self._turn("session", "thanks", "COMPLETED", fileIds=[things["file"]])
        things["lastReply"] = (await self._run(last_run))["messages"]["nodes"][-1]["id"]
        _, things["failedRun"] = await self._turn("failedSession", "fail", "FAILED")
        parked = {}
        for name, interrupt in [("busySession", "interrupt"), ("spareSession", "spareInterrupt")]:
            _, run = await self._turn(name, "ask", "INTERRUPTED")
            things[interrupt] = (await self._run(run))["interrupts"][0]["id"]
            parked[name] = run
        things["queuedMessage"], things["queuedRun"] = await self._turn("busySession", "wait", "QUEUED")
        things["senderSession"] = await create(
            self.client, "enqueueMessage", "session", content=self.mark, sender="+15550100"
        )

        run = await self._run(things["run"])
        things["reply"], things["subrun"] = run["messages"]["nodes"][-1]["id"], run["children"][0]["id"]
        await create(self.client, "rateMessage", "message", id=things["reply"], rating="DOWN", comment=self.mark)
        await create(admin, "rateMessage", "message", id=things["reply"], rating="UP", comment=self.tenant.admin_mark)
        # What a call that acted would leave. These agents have no tool that acts.
        await sql(
            self.tenant.server.settings.database_url,
            """WITH flagged AS (UPDATE sessions SET has_effects = true WHERE id = $1)
            SELECT record_effects(tenant_id, message_id, ARRAY[id], true) FROM parts
            WHERE message_id = $2 AND kind = 'TOOL_CALL'""",
            session,
            things["reply"],
        )
        # What a guard would leave. These agents have none, since arguments don't stream past one.
        await sql(
            self.tenant.server.settings.database_url,
            """INSERT INTO guard_verdicts (tenant_id, id, session_id, run_id, guard, stage, action, created_at)
            VALUES ($1, gen_random_uuid(), $2, $3, $4, 'reply', 'REWRITE', now())""",
            *(self.tenant.name, session, last_run, self.tenant.admin_mark),
        )
        # What a function that left its call pending would leave.
        [(self.admin_things["pendingCall"],)] = await sql(
            self.tenant.server.settings.database_url,
            """INSERT INTO pending_calls (tenant_id, id, session_id, owner, message_id, run_id, turn, waits_for)
            SELECT tenant_id, gen_random_uuid(), session_id, owner, reply_id, id, turn, 'OUTSIDE' FROM runs
            WHERE id = $1 RETURNING id::text""",
            last_run,
        )
        parts = [{"command": {"command": self.mark, "output": self.mark, "exitCode": 0}}]
        things["note"] = await create(
            admin, "appendMessage", "message", sessionId=session, role="ASSISTANT", parts=parts
        )
        # What a long, retried and steered run would leave.
        await sql(
            self.tenant.server.settings.database_url,
            """UPDATE runs SET joined_run_id = $2, last_error = jsonb_build_object('code', 'BUSY', 'message', $3::text),
                omissions = '{"summarized_messages": 2, "dropped_messages": 0, "shortened_results": 0}'
            WHERE id = $1""",
            things["queuedRun"],
            parked["busySession"],
            self.mark,
        )
        # Only an outside agent makes this kind of part.
        await sql(
            self.tenant.server.settings.database_url,
            """INSERT INTO parts SELECT changed.* FROM parts, jsonb_populate_record(parts, jsonb_build_object(
                'position', 1, 'id', gen_random_uuid(), 'kind', 'SUBAGENT', 'subrun_id', $2::text)) AS changed
            WHERE parts.message_id = $1""",
            things["note"],
            things["subrun"],
        )
        await create(
            admin, "appendMessage", "message", sessionId=session, role="SYSTEM", content=self.tenant.admin_mark
        )
        calls = await admin.data("query($id: ID!) { run(id: $id) { modelCalls { id } } }", id=things["run"])
        # What a judge would leave, who labels the agent's sessions.
        await sql(
            self.tenant.server.settings.database_url,
            """WITH asked AS (
                INSERT INTO agent_labelling VALUES ($1, $3, jsonb_build_array(jsonb_build_object(
                    'name', 'topic', 'question', $4::text, 'values', ARRAY[$4, 'other']
                )), 1, 86400) ON CONFLICT DO NOTHING
            ), counted AS (
                INSERT INTO label_days VALUES ($1, $3, current_date, 1, 'topic', $4, 1) ON CONFLICT DO NOTHING
            )
            INSERT INTO session_labels VALUES ($1, $2, $3, 'topic', $4, 1, current_date, 'echo', now())""",
            *(self.tenant.name, session, self.tenant.things["agent"], self.tenant.admin_mark),
        )
        self.admin_things["modelCall"] = calls["run"]["modelCalls"][0]["id"]
        passages = [{"marker": 1, "title": self.mark, "text": self.mark}]
        parts = [
            {"toolCall": {"toolCallId": "1", "name": "search_knowledge", "result": passages}},
            {"text": "See [1]."},
        ]
        await create(admin, "appendMessage", "message", sessionId=session, role="ASSISTANT", parts=parts)
        own = {"knowledgeBaseId": self.tenant.things["shelf"], "source": self.mark, "text": self.mark}
        things["ownDocument"] = await create(self.client, "putOwnDocument", "document", **own)
        things["memory"] = await self._memory(self.subject, self.mark)
        await self._memory("", self.tenant.admin_mark)
        self.admin_things["schedule"] = await self._schedule()
        self.admin_things |= await self._experiment()
        pages = await self.client.data(
            "{" + " ".join(f"{name} {{ pageInfo {{ startCursor }} }}" for name in LISTS) + "}"
        )
        things |= {f"{name}Cursor": page["pageInfo"]["startCursor"] for name, page in pages.items()}
        await eventually(self._is_settled)

    async def _memory(self, owner, text):
        [(id,)] = await sql(
            self.tenant.server.settings.database_url,
            """INSERT INTO memories VALUES ($1, gen_random_uuid(), $2, '', $3, gen_random_uuid(), $4, now())
            RETURNING id::text""",
            *(self.tenant.name, owner, self.things["session"], text),
        )
        return id

    async def _schedule(self):
        """One in their session, with an earlier tick on record."""
        tenant = self.tenant
        fields = {"agentId": tenant.things["agent"], "sessionId": self.things["session"], "content": tenant.admin_mark}
        id = await create(tenant.admin, "createSchedule", "schedule", **fields, runAt="2999-01-01T00:00:00Z")
        await sql(
            tenant.server.settings.database_url,
            """WITH noted AS (UPDATE schedules SET last_run_id = $3 WHERE id = $2)
            INSERT INTO schedule_ticks VALUES ($1, $2, now(), 'STARTED', $3)""",
            tenant.name,
            id,
            self.things["run"],
        )
        return id

    async def _experiment(self):
        """A case of their last reply, and an experiment that has one result and that no worker goes on with."""
        tenant, things, check = self.tenant, self.things, {"kind": "lacks", "value": self.tenant.admin_mark}
        fields = {"agentId": tenant.things["agent"], "messageId": things["lastReply"]}
        case = await create(tenant.admin, "createCase", "case", **fields, checks=[{"lacks": check["value"]}])
        reply = {"text": self.mark, "calls": [{"name": "ask_user", "arguments": {}}], "error_code": "BUSY"}
        reply["verdicts"] = [{"check": check, "passed": True}]
        [(experiment,)] = await sql(
            tenant.server.settings.database_url,
            """WITH made AS (
                INSERT INTO experiments VALUES ($1, gen_random_uuid(), $2, 1, now(), $6::text::jsonb, 1, 1, false,
                    false, 'RUNNING', NULL, NULL, 0, NULL) RETURNING id
            )
            INSERT INTO experiment_results
            SELECT $1, id, 0, 1, $3, $4, $5, NULL, '{}', now(), $7::text::jsonb, $7::text::jsonb, true, true FROM made
            RETURNING experiment_id::text""",
            *(tenant.name, fields["agentId"], case, things["lastReply"], things["session"]),
            *map(json.dumps, ([check], reply)),
        )
        return {"case": case, "experiment": experiment}

    def _id(self, name):
        return str(uuid.uuid5(self._seed, name))

    async def _session(self, name):
        fields = {"title": self.mark, "goal": self.mark, "metadata": {"mark": self.mark}}
        agents = [self.tenant.things["agent"]]
        return await create(self.client, "createSession", "session", id=self._id(name), agentIds=agents, **fields)

    async def _turn(self, session, word, status, address="", **more):
        fields = more | {
            "id": self._id(session + word),
            "sessionId": self.things[session],
            "content": f"{address}{self.mark} {word}",
        }
        run_id = await create(self.client, "enqueueMessage", "run", **fields)

        async def has_arrived():
            run = await self._run(run_id)
            return run["status"] == status and (status != "COMPLETED" or run["chainFinished"])

        await eventually(has_arrived)
        return fields["id"], run_id

    async def _run(self, id):
        selection = "status chainFinished interrupts { id } children { id } messages { nodes { id } }"
        return (await self.client.data(f"query($id: ID!) {{ run(id: $id) {{ {selection} }} }}", id=id))["run"]

    async def _is_settled(self):
        return not (await self.client.data("{ sessions(status: RUNNING) { totalCount } }"))["sessions"]["totalCount"]
