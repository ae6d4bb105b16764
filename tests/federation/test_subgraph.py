"""/subgraph is /graphql under other names, and its entities obey the same rules."""

import json
import re
from collections.abc import AsyncGenerator
from enum import Enum
from typing import Annotated

import pytest
import strawberry
from graphql import build_schema, is_specified_scalar_type, parse, print_schema
from strawberry.extensions import SchemaExtension

from gql_server.base.values import new_id
from gql_server.extending import AnyCaller
from gql_server.server.api.schema import schema
from gql_server.server.api.subgraph import Subgraph
from gql_server.storage.db.database import Database
from tests.support.callers import new_key
from tests.support.clients import Client
from tests.support.conversation import Conversation, create_agent, mutate

pytestmark = pytest.mark.slow

CONFIG = {"federation": {"prefix": "Chat"}}
ENTITIES = """query($keys: [_Any!]!) { _entities(representations: $keys) {
  __typename
  ... on ChatSession { id instructions }
  ... on ChatMessage { id }
  ... on ChatAgent { id instructions }
  ... on ChatRun { id }
} }"""
PAGES = "{ ... on ChatSession { messages(first: 500) { nodes { id } } } }"


class SubgraphClient(Client):
    def __init__(self, url, token=None):
        super().__init__(url, token)
        self.ws_url = self.ws_url.replace("/graphql", "/subgraph")

    async def execute(self, query, /, **variables):
        return (await self.http.post("/subgraph", json={"query": query, "variables": variables})).json()


@pytest.fixture
def caller(stack):
    """Gives one caller's clients of /graphql and of /subgraph."""

    async def caller(server, *key):
        _, secret = await new_key(server, *key)
        stack.push_async_callback((client := SubgraphClient(server.url, secret)).close)
        return server.client(secret), client

    return caller


def key(type_name, id):
    return {"__typename": f"Chat{type_name}", "id": id}


@pytest.mark.parametrize(("prefix", "fields"), [("Chat", "chat"), ("AIDesk", "aiDesk")])
def test_the_printed_schema_is_the_plain_one_with_prefixes_and_keys(prefix, fields):
    sdl = Subgraph(schema, prefix).sdl
    keyed = re.findall(r'^type (\w+) .*@key\(fields: "id"\)', sdl, re.MULTILINE)
    assert sorted(keyed) == [prefix + name for name in ("Agent", "Message", "Run", "Session")]
    link, rest = sdl.split("\n", 1)
    assert "specs.apollo.dev/federation/v2" in link

    printed, plain = build_schema(rest.replace('@key(fields: "id")', "")), build_schema(schema.as_str())
    roots = ("Query", "Mutation", "Subscription")
    for name, type_ in printed.type_map.items():
        assert name.startswith((prefix, "__")) or name in roots or is_specified_scalar_type(type_), name
    for root in roots:
        plain.type_map[root].description = None
        assert all(name.startswith(fields) for name in printed.type_map[root].fields)

    def definitions(text):
        return {
            re.sub(r"\s", "", node.loc.source.body[node.loc.start : node.loc.end]) for node in parse(text).definitions
        }

    unprefixed = re.sub(rf"(?m)^  {fields}([A-Z])", lambda match: f"  {match[1].lower()}", print_schema(printed))
    assert definitions(re.sub(rf"\b{prefix}(?=[A-Z])", "", unprefixed)) == definitions(print_schema(plain))


async def test_without_a_prefix_there_is_no_subgraph(server, cli):
    assert (await server.http.post("/subgraph", json={"query": "{ __typename }"})).status_code == 404
    assert "[federation]" in (await cli("schema", "--subgraph")).stderr


async def test_results_are_those_of_the_plain_schema_under_the_prefixed_names(start_server, caller):
    server = await start_server(CONFIG)
    plain, subgraph = await caller(server, "USER", "ada")
    chat = await Conversation.start(plain, metadata={"a": [1]})
    events = await subgraph.subscribe(
        """subscription($id: ID!) { chatSessionEvents(sessionId: $id) { __typename ...Reply } }
        fragment Reply on ChatMessageChanged { message { role state parts { __typename } } }""",
        id=chat.id,
    )
    await subgraph.data(
        "mutation($input: ChatEnqueueMessageInput!) { chatEnqueueMessage(input: $input) { __typename } }",
        input={"sessionId": chat.id, "content": "hi", "ifBusy": "REJECT", "metadata": {"b": 2}},
    )
    reply = {"role": "ASSISTANT", "state": "COMPLETE", "parts": [{"__typename": "ChatTextPart"}]}
    await events.until(lambda event: event == {"__typename": "ChatMessageChanged", "message": reply})
    await chat.when("COMPLETED")

    query = """query($id: ID!, $role: ~Role, $since: ~DateTime) {
      one: ^Session(id: $id) { __typename ...Chat }
      any: ^Node(id: $id) { __typename ... on ~Node { id } ...Chat }
      page: ^Messages(role: $role, createdAfter: $since) { __typename totalCount edges { __typename node { id } } }
    }
    fragment Chat on ~Session {
      metadata createdAt status agents { __typename handle }
      messages {
        pageInfo { __typename }
        nodes { __typename metadata createdAt parts { __typename ... on ~TextPart { text } } }
      }
    }"""
    variables = {"id": chat.id, "role": "USER", "since": "2000-01-01T00:00:00Z"}
    expected = await plain.data(re.sub(r"\^(\w)", lambda match: match[1].lower(), query.replace("~", "")), **variables)
    expected = json.loads(json.dumps(expected).replace('"__typename": "', '"__typename": "Chat'))
    assert await subgraph.data(query.replace("~", "Chat").replace("^", "chat"), **variables) == expected
    assert (await subgraph.data("{ _service { sdl } }"))["_service"]["sdl"] == Subgraph(schema, "Chat").sdl
    assert "errors" in await subgraph.execute("{ viewer { role } }")
    assert "errors" in await plain.execute("{ _service { sdl } }")


async def test_entities_and_root_fields_have_the_same_permissions_and_are_audited(start_server, caller):
    server = await start_server(CONFIG)
    (ada, adas), (_, bobs) = await caller(server, "USER", "ada"), await caller(server, "USER", "bob")
    (admin, admins), (_, staffs) = await caller(server, "ADMIN", "root"), await caller(server, "STAFF", "sam")
    _, strangers = await caller(server, "ADMIN", None, "other")
    public = await create_agent(admin, "public", instructions="secret")
    private = await create_agent(admin, "private", visibility="PRIVATE")
    chat = await Conversation.start(ada)
    await mutate(admin, "updateSession", id=chat.id, instructions="secret")
    run = await chat.ask("hi")
    note = await Conversation(admin, chat.id).append("SYSTEM", "secret")
    own = [key("Session", chat.id), key("Message", run["messages"]["nodes"][0]["id"]), key("Run", run["id"])]
    keys = [*own, key("Agent", public), key("Agent", private), key("Message", note), key("Run", chat.id)]

    for client, shown in (
        (adas, [0, 1, 2, 3]),
        (bobs, [3]),
        (staffs, [0, 1, 2, 3, 5]),
        (admins, [0, 1, 2, 3, 4, 5]),
        (strangers, []),
    ):
        found = (await client.data(ENTITIES, keys=keys))["_entities"]
        assert [each and key(each["__typename"][4:], each["id"]) for each in found] == [
            each if place in shown else None for place, each in enumerate(keys)
        ]
        assert ("secret" in json.dumps(found)) == (client is admins)

    faulty = await adas.execute(ENTITIES, keys=[key("Session", "7"), key("Team", new_id()), 7, {"id": chat.id}, own[2]])
    assert faulty["data"]["_entities"] == [None] * 4 + [own[2]]
    assert [error["extensions"]["code"] for error in faulty["errors"]] == ["BAD_USER_INPUT"] * 4

    assert await adas.error_code("{ chatApiKeys { id } }") == "FORBIDDEN"
    assert await staffs.error_code("{ chatMemories { id } }") == "FORBIDDEN"
    await staffs.data("mutation($id: ID!) { chatTakeOverSession(id: $id) { __typename } }", id=chat.id)
    entries = await admin.data('{ auditEntries(actor: "sam") { nodes { action } } }')
    assert [entry["action"] for entry in entries["auditEntries"]["nodes"]] == ["takeOverSession", "readSession"]


async def test_entities_load_in_batches_and_within_the_limits(start_server, caller, monkeypatch):
    server = await start_server(CONFIG | {"limits": {"query_cost": 5_000, "list_items": 50}}, worker=False)
    ada, adas = await caller(server, "USER", "ada")
    sent = [await mutate(ada, "enqueueMessage", content="hi") for _ in range(12)]
    keys = [key(name.title(), each[name]["id"]) for each in sent for name in ("session", "message", "run")]
    await adas.data(ENTITIES, keys=[])
    statements = []
    for name in ("fetch", "fetchval"):

        def counting(db, sql, *args, read=getattr(Database, name)):  # noqa: B008
            statements.extend([] if re.search("events|pg_notify", sql) else [sql])
            return read(db, sql, *args)

        monkeypatch.setattr(Database, name, counting)
    assert all((await adas.data(ENTITIES, keys=keys))["_entities"])
    assert len(statements) == 3

    by_variable = f"query($keys: [_Any!]!) {{ _entities(representations: $keys) {PAGES} }}"
    await adas.data(by_variable, keys=keys[:9])
    statements.clear()
    literal = f'{{__typename: "ChatSession", id: "{new_id()}"}} ' * 12
    for query in (by_variable, f"{{ _entities(representations: [{literal}]) {PAGES} }}"):
        assert "limits.query_cost" in (await adas.error(query, keys=keys[:12]))["message"]
    assert "limits.list_items" in (await adas.error(ENTITIES, keys=keys * 2))["message"]
    assert statements == []


async def test_the_allow_list_covers_the_subgraph(start_server, caller, tmp_path):
    (manifest := tmp_path / "operations.json").write_text(json.dumps({"1": "{ chatViewer { role } }"}))
    server = await start_server(CONFIG | {"auth": {"allowed_operations": [manifest]}})
    _, adas = await caller(server, "USER", "ada")
    assert await adas.data("{ chatViewer { role } }") == {"chatViewer": {"role": "USER"}}
    assert await adas.error_code(ENTITIES, keys=[]) == "FORBIDDEN"


@strawberry.enum
class Size(Enum):
    SMALL = "small"


@strawberry.interface
class Good:
    size: Size


@strawberry.type
class Teapot(Good):
    pass


@strawberry.type
class SoldOut:
    days: int


@strawberry.type
class OwnQuery:
    @strawberry.field(permission_classes=[AnyCaller])
    def good(self, size: Size) -> Good:
        return Teapot(size=size)

    @strawberry.field(permission_classes=[AnyCaller])
    def stock(self) -> list[Annotated[Teapot | SoldOut, strawberry.union("Stock")]]:
        return [Teapot(size=Size.SMALL), SoldOut(days=3)]


@strawberry.type
class OwnSubscription:
    @strawberry.subscription(permission_classes=[AnyCaller])
    async def restocked(self) -> AsyncGenerator[Good, None]:
        yield Teapot(size=Size.SMALL)


@strawberry.type
class OwnSessionFields:
    @strawberry.field
    def shouted_owner(self) -> str:
        return self.owner.upper()


class Marking(SchemaExtension):
    def get_results(self):
        return {"marked": True}


async def test_an_apps_own_schema_is_part_of_the_subgraph(extend, caller):
    additions = {"query": OwnQuery, "subscription": OwnSubscription, "session_fields": OwnSessionFields}
    server = await extend(CONFIG, **additions, types=iter([Teapot]), extensions=[Marking])
    ada, adas = await caller(server, "USER", "ada")
    result = await adas.execute(
        """query($size: ChatSize!, $key: _Any!) {
          chatGood(size: $size) { __typename size }
          chatStock { __typename ... on ChatSoldOut { days } }
          _entities(representations: [$key]) { ... on ChatSession { shoutedOwner } }
        }""",
        size="SMALL",
        key=key("Session", (await Conversation.start(ada)).id),
    )
    assert result == {
        "data": {
            "chatGood": {"__typename": "ChatTeapot", "size": "SMALL"},
            "chatStock": [{"__typename": "ChatTeapot"}, {"__typename": "ChatSoldOut", "days": 3}],
            "_entities": [{"shoutedOwner": "ADA"}],
        },
        "extensions": {"marked": True},
    }
    restocked = await adas.subscribe("subscription { chatRestocked { __typename } }")
    assert await restocked.next() == {"__typename": "ChatTeapot"}
    assert await ada.data("{ good(size: SMALL) { __typename } }") == {"good": {"__typename": "Teapot"}}
    assert "union ChatStock = ChatTeapot | ChatSoldOut" in (await adas.data("{ _service { sdl } }"))["_service"]["sdl"]
