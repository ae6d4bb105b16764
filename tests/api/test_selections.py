"""The JSON that Postgres writes, against the resolvers under graphql-core's own executor, for every role."""

from datetime import timedelta
from itertools import product
from types import SimpleNamespace

import graphql
import orjson
import pytest
import strawberry
from strawberry.directive import DirectiveValue
from strawberry.extensions import SchemaExtension

from gql_server.base.config import Limits
from gql_server.base.scope import Scope
from gql_server.catalog.auth.caller import Caller
from gql_server.conversations.runs.rows import RUNS
from gql_server.conversations.sessions.rows import MESSAGES, SESSIONS
from gql_server.server.api.context import Context
from gql_server.server.api.execution import Engine
from gql_server.server.api.execution.adapter import definition_of
from gql_server.server.api.extended_schema import extend_schema
from gql_server.server.api.schema import schema
from gql_server.server.api.selections import reads
from gql_server.storage.db.database import Database
from tests.api.seeding import START
from tests.support.operations import OperationWriter, assert_same_result

ADMIN = Caller(Scope("default", "bob", is_admin=True))
USER = Caller(Scope("default", "ada"))
CALLERS = [USER, Caller(Scope("default", "sam", is_staff=True)), ADMIN, ADMIN.on_behalf_of("ada")]
GUEST = Caller(Scope("default", "ada", only_agents=()))
ODD = "'); $1 {id} %s \\u0000 \"\\\n\t\x01\x02\x1d\x1e\x7f é \u2028 😀"
VALUES = [{"b": [1, 0.5, 1.0, 1e-7, 1e300, -(2**63), None], "aa": {ODD: ODD}}, [], ODD, 0, False, None]
TYPES = ("Session", "Message", "Run", "Agent", "Feedback", "PageInfo", "Connection", "Edge", "Part")
LIMITS = Limits(query_cost=10**12, query_aliases=10**4)


@pytest.fixture
async def rows(api, seed):
    """Rows in each state that the SQL tells apart, by the root field that finds them."""
    agent = seed.agent(avatar=ODD, tools=[ODD, "b"], output_schema=VALUES[0], visibility="PRIVATE")
    private = {"instructions": ODD, "groups": [ODD], "private_metadata": VALUES[0], "assignee": ODD}
    session = seed.session(title=ODD, metadata=VALUES[0], staff_involved=True, needs_staff_since=START, **private)
    other = seed.session("bob", test_kind="DRAFT", accessible_paths=["/a", ODD])
    fork = seed.session(forked_from_id=other.id, shared_state=VALUES[0])
    seed.session(forked_from_id=seed.id(), has_effects=True, has_summaries=True)
    seed.message(other), seed.message(seed.session(tenant="other")), seed.message(fork, role="SYSTEM")

    turn = seed.run(session, agent_id=agent.id, started_at=START.replace(microsecond=0), idle_seconds=2)
    for value, kind, shown in zip(VALUES, ["TURN", "HANDOFF", "SUBAGENT"] * 2, [True] * 3 + [False] * 3, strict=True):
        place = {"parent_id": turn.id} if kind == "SUBAGENT" else {"hop": len(seed.rows[RUNS])}
        seed.run(session, kind, output=value, handoff_text=ODD, task_shown=shown, idle_seconds=0.1, **place)
    subrun = seed.run(session, "SUBAGENT", "RUNNING", parent_id=turn.id, output=ODD, idle_seconds=1e-9)
    seed.run(session, output="[@helper: secret]", hides_handoffs=True, dropped=True)
    failed = seed.run(session, status="FAILED", error_message=ODD)
    omissions = {"summarized_messages": 1, "dropped_messages": 2, "shortened_results": 3}
    seed.run(session, status="QUEUED", last_error={"code": "TIMEOUT", "message": ODD}, omissions=omissions)

    seed.message(session, selected=False), seed.message(session, "", selected=False, deleted=True)
    question = seed.message(session, ODD, metadata=VALUES[0], model_context=ODD, author=ODD, sender=ODD, run_id=turn.id)
    question.created_at = START + timedelta(microseconds=120_001)
    seed.message(session, role="ASSISTANT", selected=False), seed.message(session, role="SYSTEM", selected=False)
    ratings = {"rating": "UP", "rated_at": START, "staff_rating": "DOWN", "staff_rated_at": START}
    reply = seed.message(session, ODD, "ASSISTANT", agent_id=agent.id, staff_rating_comment=ODD, **ratings)
    reply.in_reply_to_id, turn.prompt_id, turn.reply_id = question.id, question.id, reply.id
    kinds = ["TEXT", "REASONING", "TOOL_CALL", "COMMAND", "SUBAGENT"]
    ways = product(kinds, ["NAME", "ARGUMENTS", "ALL"], [False, True], ["script:1", "1"])
    for position, (kind, shown, outside, call_id) in enumerate(ways):
        call = {"name": f"Read {ODD}", "call_id": call_id, "arguments": VALUES[0], "result": VALUES[position % 6]}
        work = {"status": "RUNNING", "progress": position / 8, "progress_message": ODD, "started_at": START}
        seed.part(reply, position, kind, text=ODD, shown=shown, outside=outside, subrun_id=subrun.id, **call, **work)

    passages = [{"marker": 1, "title": "A", "text": "B"}, {"marker": 2, "title": "C", "text": "D", "restricted": True}]
    searched = seed.message(session, "See \u3010Sources: 1\u3011 and [2].", "ASSISTANT", run_id=failed.id)
    seed.part(searched, 0, "TOOL_CALL", name="search_knowledge", status="SUCCEEDED", result=passages, shown="ALL")
    for text, values in [
        ("Hello [@helper: secret]", {"hides_handoffs": True}),
        ("long " * 20_000, {}),
        ("", {"state": "DRAFT"}),
        ("Half", {"state": "STREAMING"}),
    ]:
        last = seed.message(session, text, "ASSISTANT", **values)
        part = seed.part(last, 0, "TEXT", text=text)
    seed.message(session, state="QUEUED", selected=False, sequence=None, placed_at=None)
    seed.message(session, selected=False, in_subrun=True, subagent_shown=True)
    found = {table.name[:-1]: [row.id for row in seed.rows[table]] for table in (SESSIONS, MESSAGES, RUNS)}
    await seed.save()
    await api.backend.db.fetch(
        """INSERT INTO deltas (tenant_id, session_id, number, message_id, part_id, revision, text)
        VALUES ('default', $1, 1, $2, $3, 1, ' more')""",
        *(session.id, last.id, part.id),
    )
    return found


class Comparison:
    """Runs an operation both ways. The data, the errors and the sessions that go on record must be the same."""

    def __init__(self, backend, monkeypatch):
        self.backend, self.engine = backend, Engine(schema, LIMITS)
        self.recorded, self.statements, self.written = set(), [], 0
        fetch, fetchval, finished = Database.fetch, Database.fetchval, reads.Finished

        def noted(read):
            def note(db, sql, *args):
                if "messages." in sql or "written (json)" in sql or "runs.owner" in sql:  # and not the upkeep's
                    self.statements.append(sql)
                return read(db, sql, *args)

            return note

        def count(*values):
            self.written += 1
            return finished(*values)

        monkeypatch.setattr(Database, "fetch", noted(fetch))
        monkeypatch.setattr(Database, "fetchval", noted(fetchval))
        monkeypatch.setattr(reads, "Finished", count)

    def _context(self, caller):
        self.recorded = recorded = set()

        async def record(reader, session_ids):
            recorded.update(session_ids)

        return Context(
            SimpleNamespace(db=self.backend.db, config=self.backend.config, read_log=SimpleNamespace(record=record)),
            caller,
        )

    async def run(self, caller, query, variables=None, engine=None):
        self.statements = []
        engine = engine or self.engine
        return orjson.loads(await engine.execute(await engine.prepare(query), variables, self._context(caller)))

    async def __call__(self, caller, query, variables=None):
        context, recorded = self._context(caller), self.recorded
        stock = await graphql.graphql(schema._schema, query, context_value=context, variable_values=variables)
        ours = await self.run(caller, query, variables)
        note = caller, query, variables
        assert_same_result(ours, stock.formatted, lambda error: error["locations"], note)
        assert stock.errors or self.recorded == recorded, note
        return ours


@pytest.fixture
def compare(api, monkeypatch):
    return Comparison(api.backend, monkeypatch)


def is_stated(type_, name, field):
    definition = definition_of(field)
    is_stored = type_.name.endswith(TYPES) and (definition.base_resolver is None or "sql" in definition.metadata)
    return is_stored or (type_.name == "Query" and name.removesuffix("s") in ("session", "message", "run"))


def leaves(type_):
    fields = type_.fields.items()
    return " ".join(
        f"{type_.name}_{name}: {name}"
        for name, field in fields
        if graphql.is_leaf_type(graphql.get_named_type(field.type)) and is_stated(type_, name, field)
    )


def selection_of(field):
    named = graphql.get_named_type(field.type)
    if graphql.is_leaf_type(named):
        return ""
    if named.name.endswith("Connection"):
        return "{ totalCount edges { cursor node { id } } }"
    members = schema._schema.get_possible_types(named) if graphql.is_abstract_type(named) else [named]
    return "{ " + " ".join(f"... on {member} {{ __typename {leaves(member)} }}" for member in members) + " }"


@pytest.mark.timeout(300)
@pytest.mark.slow
async def test_each_field_of_each_row_is_what_its_resolver_gives(rows, compare):
    for root, ids in rows.items():
        type_ = schema._schema.type_map[root.title()]
        for (name, field), caller in product(type_.fields.items(), CALLERS):
            selection, before = f"{{ {name} {selection_of(field)} }}", compare.written
            # Among these are the messages that no list has.
            each = " ".join(f'r{n}: {root}(id: "{id}") {selection}' for n, id in enumerate(ids[:4] + ids[-2:]))
            assert "errors" not in await compare(caller, f"{{ {each} {root}s {{ nodes {selection} }} }}")
            assert (compare.written > before) is is_stated(type_, name, field), (type_, name)


# graphql-core drops coroutines of its own when a sibling fails.
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.usefixtures("garbage_collected_last")
@pytest.mark.timeout(300)
@pytest.mark.slow
async def test_any_selection_is_what_the_resolvers_give(rows, compare):
    sizes = []

    def value_for(parent, field, name, rng):
        if name == "id":
            return rng.choice(rows[field][: rng.choice([1, 99])]) if rng.random() < 0.95 else "no id"
        if name == "first":
            sizes[:] = rng.sample([graphql.Undefined, rng.choice([1, 2, 3, 4] * 5 + [0, -1])], 2)
        if name in ("first", "last"):
            return sizes[name == "last"]
        given = {"sessionId": rows["session"][0], "orderBy": "ACTIVITY", "search": "text", "includeDropped": True}
        return given[name] if name in given and rng.random() < 0.4 else graphql.Undefined

    types = [type_ for type_ in schema._schema.type_map.values() if graphql.is_object_type(type_)]
    fields = [(type_, *item) for type_ in types if type_.name[:2] != "__" for item in type_.fields.items()]
    unstated = {f"{type_}.{name}" for type_, name, field in fields if not is_stated(type_, name, field)}
    mixed = unstated - {"Message.alternatives", "Session.usage", "Session.eventCursor", "Run.children", "Run.chainText"}
    for skip in (unstated, mixed):
        writer = OperationWriter(schema._schema, value_for, seed=31, depth=4, skip={*skip, "Query.__type"})
        for _, caller in product(range(15), [*CALLERS, GUEST]):
            query, variables = writer.write()
            await compare(caller, query, variables)
            if writer.switches:
                await compare(caller, query, writer.flipped())
    assert compare.written > 120


@pytest.mark.slow
@pytest.mark.parametrize("listed", ["sessions", "messages", "runs", "session.messages", "session.runs", "run.messages"])
async def test_each_window_is_what_the_resolvers_give(rows, compare, listed):
    *parent, name = listed.split(".")
    page = f"""{name}(first: $first, last: $last, after: $after, before: $before) {{
        totalCount edges {{ cursor node {{ id }} }} pageInfo {{ hasNextPage hasPreviousPage startCursor endCursor }}
    }}"""
    body = f'{parent[0]}(id: "{rows[parent[0]][0]}") {{ {page} }}' if parent else page
    query = f"query($first: Int, $last: Int, $after: String, $before: String) {{ {body} }}"
    data = (await compare(USER, query))["data"]
    cursors = [edge["cursor"] for edge in (data[parent[0]] if parent else data)[name]["edges"]]
    ends = [None, cursors[0], cursors[-1]]
    for direction, size, after, before in product(["first", "last"], [0, 1, 2, 50], ends, ends):
        await compare(USER, query, {direction: size, "after": after, "before": before})
        assert len(compare.statements) == 1


async def test_postgres_itself_hides_the_workings_of_each_kind_of_part(api, rows, compare):
    reply = await api.backend.db.fetchval("SELECT id FROM messages WHERE rating = 'UP'")
    parts = selection_of(schema._schema.type_map["Message"].fields["parts"])
    results = []
    for caller in (USER, ADMIN):
        results.append(await compare(caller, f'{{ message(id: "{reply}") {{ parts {parts} }} }}'))
        assert len(compare.statements) == 1
    assert [len(result["data"]["message"]["parts"]) for result in results] == [52, 60]


async def test_only_the_rows_that_need_it_are_left_to_the_resolvers(rows, compare):
    query = "query($id: ID!) { session(id: $id) { title messages(first: %d) { nodes { content run { name } } } } }"
    await compare(USER, query % 3, {"id": rows["session"][0]})
    assert len(compare.statements) == 1
    page = await compare(USER, query % 50, {"id": rows["session"][0]})
    assert page["data"]["session"]["messages"]["nodes"][-1]["content"] == "Half more"
    assert len(compare.statements) == 2
    assert not any(ODD in sql or rows["session"][0] in sql or "ada'" in sql for sql in compare.statements)


async def test_a_row_that_is_deleted_before_its_gap_is_filled_is_left_out(api, rows, compare, monkeypatch):
    finish = reads._Read._finish

    async def delete_first(*args):
        await api.backend.db.fetch("UPDATE messages SET deleted = true WHERE state = 'STREAMING'")
        return await finish(*args)

    monkeypatch.setattr(reads._Read, "_finish", delete_first)
    query = "{ messages { nodes { state revision } } }"
    result = await compare.run(USER, query)
    assert result == await compare(USER, query)
    assert "STREAMING" not in str(result)


async def test_a_value_that_its_type_refuses_is_an_error_in_its_place(api, rows, compare):
    await api.backend.db.fetch("UPDATE messages SET finish_reason = 'NEW' WHERE rating = 'UP'")
    await api.backend.db.fetch("UPDATE sessions SET metadata = 'null' WHERE owner = 'bob'")
    result = await compare(ADMIN, "{ messages { nodes { finishReason } } }")
    assert [error["path"][-1] for error in result["errors"]] == ["finishReason"]
    assert (await compare(ADMIN, "{ sessions { edges { node { metadata } } } }"))["data"] is None


async def test_the_limits_count_what_postgres_wrote(rows, compare):
    query = "{ messages(first: 2) { nodes { content parts { id } } } }"
    query = query.replace("first", f'sessionId: "{rows["session"][0]}", first')
    nodes = (await compare(ADMIN, query))["data"]["messages"]["nodes"]
    items, characters = 2 + sum(len(node["parts"]) for node in nodes), 2 * len(ODD)
    for limit, used in (("query_cost", items), ("response_characters", characters)):
        assert "errors" not in await compare.run(ADMIN, query, engine=Engine(schema, Limits(**{limit: used})))
        refused = await compare.run(ADMIN, query, engine=Engine(schema, Limits(**{limit: used - 1})))
        assert f"limits.{limit}" in refused["errors"][0]["message"]


async def test_directives_and_extensions_see_every_value(rows, compare):
    @strawberry.directive(locations=[graphql.DirectiveLocation.FIELD])
    def loud(value: DirectiveValue[str]):
        return value.upper()

    class Renaming(SchemaExtension):
        def on_operation(self):
            yield
            self.execution_context.result.data["sessions"]["nodes"][0]["owner"] = "ADA"

    for additions, directive in (({"directives": [loud]}, "@loud"), ({"extensions": [Renaming]}, "")):
        engine = Engine(extend_schema(**additions), Limits())
        result = await compare.run(USER, f"{{ sessions(first: 1) {{ nodes {{ owner {directive} }} }} }}", engine=engine)
        assert result == {"data": {"sessions": {"nodes": [{"owner": "ADA"}]}}}
