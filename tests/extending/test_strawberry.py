"""Strawberry's features in an app's own part of the schema, over real transports."""

import asyncio
import contextvars
from collections.abc import AsyncGenerator
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import strawberry
from graphql import GraphQLError
from strawberry.directive import DirectiveLocation, DirectiveValue
from strawberry.extensions import (
    DisableIntrospection,
    DisableValidation,
    FieldExtension,
    MaskErrors,
    MaxTokensLimiter,
    ParserCache,
    SchemaExtension,
)
from strawberry.field_extensions import InputMutationExtension
from strawberry.permission import PermissionExtension

from gql_plan import Attribute, Call, Resolver
from gql_server import Settings, create_app
from gql_server.base.config import Limits
from gql_server.base.errors import UnsupportedSchema
from gql_server.base.scope import Scope
from gql_server.catalog.auth.caller import Caller
from gql_server.extending import (
    AnyCaller,
    EnqueuePayload,
    Info,
    IsAdmin,
    Message,
    Session,
    enqueue_message,
    read_messages,
    read_session,
)
from gql_server.server.api.context import Context as RequestContext
from gql_server.server.api.execution import Engine
from gql_server.server.api.execution.adapter import bind_schema
from gql_server.server.api.extended_schema import extend_schema
from gql_server.server.api.schema import schema
from gql_server.server.api.types.fields import field
from gql_server.testing.waiting import eventually
from tests.clients.users import append, create_session
from tests.support.callers import new_key

OPEN = {"permission_classes": [AnyCaller]}


class Exclaim(FieldExtension):
    def resolve(self, next_, source, info, **arguments):
        return next_(source, info, **arguments) + "!"


class Never(strawberry.BasePermission):
    message = "No."
    error_extensions = {"why": "never"}  # noqa: RUF012

    async def has_permission(self, source, info, **arguments):
        return False


@strawberry.directive(locations=[DirectiveLocation.FIELD])
def tag(value: DirectiveValue[str], info: Info, label: str) -> str:
    return f"{label}:{info.python_name}:{value}"


@strawberry.type
class Card:
    text: str = strawberry.field(extensions=[Exclaim()])
    cost: int | None = strawberry.field(permission_classes=[IsAdmin])


@strawberry.type
class Query:
    @strawberry.field(**OPEN)
    def card(self, info: Info, size: int = 1) -> Card:
        selected = [selection.name for selection in info.selected_fields[0].selections]
        seen = (info.path.key, selected, info.variable_values, info.input_extensions, info.context.scope.subject)
        return Card(text=repr(seen), cost=size)

    @strawberry.field(permission_classes=[Never])
    async def closed(self) -> int | None:
        return 1

    @strawberry.field(extensions=[PermissionExtension([Never()], fail_silently=True)])
    async def hidden(self) -> int | None:
        return 1

    @strawberry.field(**OPEN)
    def failing(self, coded: bool) -> int | None:
        raise GraphQLError("Sold out.", extensions={"code": "SOLD_OUT"}) if coded else KeyError("password")

    @strawberry.field(**OPEN)
    def numbers(self, count: int) -> list[int]:
        return list(range(count))

    @strawberry.field(**OPEN)
    async def mine(self, info: Info, id: strawberry.ID) -> Session | None:
        return await read_session(info.context, id)

    @strawberry.field(**OPEN)
    async def said(self, info: Info, id: strawberry.ID) -> list[Message]:
        return await read_messages(info.context, id, last=2)


@strawberry.type
class Mutation:
    @strawberry.mutation(extensions=[InputMutationExtension()], **OPEN)
    async def say(self, info: Info, text: str, session_id: strawberry.ID) -> EnqueuePayload:
        return await enqueue_message(info.context, text, session_id=session_id)


async def post(client, query, **members):
    return (await client.http.post("/graphql", json={"query": query, **members})).json()


async def test_info_field_extensions_permissions_directives_and_errors(extend, users, caplog):
    server = await extend({"limits": {"query_cost": 50}}, query=Query, directives=[tag])
    [ada] = await users(server, "ada")
    query = "query ($n: Int!) { mine: card(size: $n) { text cost } }"
    response = await post(ada, query, variables={"n": 2}, extensions={"app": "web"})
    seen = ("mine", ["text", "cost"], {"n": 2}, {"app": "web"}, "ada")
    assert response["data"] == {"mine": {"text": f"{seen!r}!", "cost": None}}
    assert [(error["path"], error["extensions"]) for error in response["errors"]] == [
        (["mine", "cost"], {"code": "FORBIDDEN"})
    ]
    assert (await server.data(query, n=2))["mine"]["cost"] == 2

    assert (await ada.error("{ closed }"))["extensions"] == {"why": "never", "code": "FORBIDDEN"}
    assert await ada.data("{ hidden }") == {"hidden": None}
    tagged = "query ($l: String!) { viewer { a: subject @tag(label: $l) b: subject } }"
    assert await ada.data(tagged, l="x") == {"viewer": {"a": "x:subject:ada", "b": "ada"}}
    assert await ada.error_code('{ __typename @tag(label: "x") }') == "BAD_USER_INPUT"
    # A directive takes the field off the compiled path, and its permission must come along.
    assert await ada.error_code('{ apiKeys @tag(label: "x") { id } }') == "FORBIDDEN"
    assert await ada.error_code("{ numbers(count: 51) }") == "LIMIT_EXCEEDED"

    sold_out = await ada.error("{ failing(coded: true) }")
    assert (sold_out["message"], sold_out["extensions"]) == ("Sold out.", {"code": "SOLD_OUT"})
    assert "Unexpected error" not in caplog.text
    bug = await ada.error("{ failing(coded: false) }")
    assert bug["extensions"] == {"code": "INTERNAL"}
    assert "password" not in bug["message"]
    assert caplog.text.count("Unexpected error in failing") == 1


async def test_the_public_functions_have_the_callers_rights_and_limits(extend, users):
    server = await extend({"limits": {"user_enqueues_per_minute": 1}}, query=Query, mutation=Mutation)
    ada, bob = await users(server, "ada", "bob")
    id = await create_session(ada)
    for content in ("one", "two", "three"):
        await append(ada, id, content)
    await append(server, id, "secret", role="SYSTEM")
    read = "query ($id: ID!) { mine(id: $id) { owner } said(id: $id) { content } }"
    assert await ada.data(read, id=id) == {"mine": {"owner": "ada"}, "said": [{"content": "two"}, {"content": "three"}]}
    assert await bob.data(read, id=id) == {"mine": None, "said": []}
    assert await ada.error_code(read, id="no id") == "BAD_USER_INPUT"

    say = "mutation ($id: ID!, $text: String!) { say(input: {sessionId: $id, text: $text}) { message { content } } }"
    assert await bob.error_code(say, id=id, text="hi") == "NOT_FOUND"
    assert await ada.error_code(say, id=id, text="a\0") == "BAD_USER_INPUT"
    assert await ada.data(say, id=id, text="hi") == {"say": {"message": {"content": "hi"}}}
    assert await ada.error_code(say, id=id, text="hi") == "LIMIT_EXCEEDED"


async def test_data_loaders_batch_and_nothing_of_an_apps_own_is_shared(extend):
    batches = []

    async def load(context, ids):
        batches.append(len(ids))
        return [context.caller.key_id or ""] * len(ids)

    @strawberry.type
    class Fields:
        @strawberry.field
        async def reader(self, info: Info) -> str:
            return await info.context.data_loader(load).load(self.id)

    @strawberry.type
    class Subscription:
        @strawberry.subscription(**OPEN)
        async def same(self) -> AsyncGenerator[int, None]:
            yield 1
            yield 1

    server = await extend(session_fields=Fields, message_fields=Fields, subscription=Subscription)
    ids = [await create_session(server) for _ in range(3)]
    await server.data("{ sessions { nodes { reader again: reader } } }")
    assert batches == [3]

    # Two admins' keys have one scope, so they would share the result of a plain subscription.
    keys = dict([await new_key(server), await new_key(server)])
    query = "subscription { agentMessage { message { reader } } }"
    streams = [await server.client(secret).subscribe(query) for secret in keys.values()]
    await append(server, ids[0], "hi", role="ASSISTANT")
    assert [(await stream.next())["message"]["reader"] for stream in streams] == list(keys)
    same = await server.subscribe("subscription { same }")
    assert [await same.next(), await same.next()] == [1, 1]


async def test_hooks_run_in_the_order_of_stock_strawberry(server):
    calls = []

    def recorder(name):
        class Recorder(SchemaExtension):
            def resolve(self, next_, root, info, **arguments):
                calls.append((name, info.path.as_list(), info.variable_values, info.context.scope.subject))
                return next_(root, info, **arguments)

            def get_results(self):
                return {name: self.execution_context.operation_name}

        for hook in ("on_operation", "on_parse", "on_validate", "on_execute"):

            async def record(self, hook=hook):
                calls.append((name, hook))
                yield
                request = self.execution_context
                calls.append((name, hook, bool(request.graphql_document), request.result and request.result.data))

            setattr(Recorder, hook, record)
        return Recorder

    extended = extend_schema(extensions=[recorder("a"), recorder("b")])
    engine, query = Engine(extended, Limits()), "query Me ($on: Boolean!) { viewer { subject @include(if: $on) } }"
    context = RequestContext(server.backend, Caller(Scope("default", "ada")))
    stock = await extended.execute(query, {"on": True}, context)
    stock_calls, calls[:] = list(calls), []
    body = await engine.execute(await engine.prepare(query), {"on": True}, context)
    assert body == b'{"data":{"viewer":{"subject":"ada"}},"extensions":{"a":"Me","b":"Me"}}'
    assert (calls, stock.extensions) == (stock_calls, {"a": "Me", "b": "Me"})
    assert len(calls) == 20

    refused = await schema.execute("{ apiKeys { id } }", context_value=context)
    assert (refused.data, refused.errors[0].original_error.code) == (None, "FORBIDDEN")


async def test_strawberrys_own_extensions(extend, caplog):
    masking = lambda: MaskErrors(error_message="Oops.")  # noqa: E731
    server = await extend(query=Query, extensions=[DisableIntrospection, lambda: MaxTokensLimiter(20), masking])
    assert "introspection has been disabled" in (await server.error("{ __schema { description } }"))["message"]
    assert "more than 20 tokens" in (await server.error(f"{{ {'__typename ' * 20} }}"))["message"]
    assert (await server.error("{ failing(coded: false) }"))["message"] == "Oops."
    assert "KeyError" in caplog.text


async def test_hooks_span_a_subscription(extend):
    trace, ended = contextvars.ContextVar("trace"), []

    class Tracing(SchemaExtension):
        def on_operation(self):
            token = trace.set("Live")
            self.execution_context.context.state["mark"] = "!"
            try:
                yield
            finally:
                trace.reset(token)
                ended.append(self.execution_context.operation_name)

        def on_stream_result(self, result):
            result.data["liveSession"]["seen"] = True
            yield

        def get_results(self):
            return {"at": asyncio.get_running_loop().time()}

    @strawberry.type
    class Fields:
        @strawberry.field
        def trace(self, info: Info) -> str:
            return trace.get() + info.context.state["mark"]

    server = await extend(session_fields=Fields, extensions=[Tracing])
    id = await create_session(server)
    query = "subscription Live ($id: ID!) { liveSession(id: $id) { trace messageCount } }"
    live = await server.subscribe(query, id=id)
    assert await live.next() == {"trace": "Live!", "messageCount": 0, "seen": True}
    await append(server, id, "hi")
    assert (await live.next())["messageCount"] == 1
    assert "Live" not in ended
    await live.stop()
    await eventually(lambda: "Live" in ended and not server.backend.hub.subscribers)
    assert await (await server.subscribe(query, id="no id")).error_code() == "BAD_USER_INPUT"
    assert ended.count("Live") == 2


async def test_an_admins_nested_field_is_refused_on_the_compiled_path():
    @strawberry.type
    class Row:
        secret: str | None = field("For admins.", None, IsAdmin)

    @strawberry.type
    class Root:
        row: Row = field("A row.", lambda: Row(secret="s"), AnyCaller)

    engine = Engine(strawberry.Schema(Root), Limits())
    operation = await engine.prepare("{ row { secret } }")
    assert operation.is_plain
    for scope, expected in ((Scope.admin("t"), b'"secret":"s"'), (Scope("t", "ann"), b'"FORBIDDEN"')):
        assert expected in await engine.execute(operation, None, SimpleNamespace(scope=scope, loaders=Mock()))


def test_only_an_apps_own_resolvers_leave_the_compiled_path():
    assert {type(binding) for binding in bind_schema(schema, Limits()).fields.values()} == {Attribute, Call}
    bindings = bind_schema(extend_schema(query=Query, directives=[tag]), Limits()).fields
    own = {name for (_, name), binding in bindings.items() if isinstance(binding, Resolver)}
    assert own == {"card", "text", "closed", "hidden", "failing", "numbers", "mine", "said"}
    assert "card" not in schema._schema.query_type.fields


def with_field(name, field):
    return strawberry.type(type("Mine", (), {name: field, "__annotations__": {name: int}}))


async def stream() -> AsyncGenerator[int, None]:
    yield 1


@strawberry.directive(locations=[DirectiveLocation.QUERY])
def cached(value: DirectiveValue[str]) -> str:
    return value


@pytest.mark.parametrize(
    ("additions", "cause"),
    [
        ({"query": with_field("open", strawberry.field(lambda: 1))}, "Query.open must state who may use it"),
        ({"query": with_field("sessions", strawberry.field(lambda: 1, **OPEN))}, "Query.sessions is built in"),
        ({"session_fields": with_field("input_hash", strawberry.field())}, "Session.inputHash needs a resolver"),
        ({"query": with_field("many", strawberry.field(stream, **OPEN))}, "Query.many is a stream"),
        ({"subscription": with_field("one", strawberry.field(lambda: 1, **OPEN))}, "with strawberry.subscription"),
        ({"mutation": dict}, "decorated with @strawberry.type"),
        ({"directives": [cached]}, "cached would run only on a FIELD"),
        ({"extensions": [ParserCache]}, "Remove ParserCache"),
        ({"extensions": [DisableValidation]}, "Remove DisableValidation"),
        ({"extensions": [Exclaim]}, "Exclaim is no SchemaExtension"),
    ],
)
def test_what_would_not_work_is_refused_at_the_start(additions, cause):
    with pytest.raises(UnsupportedSchema, match=cause):
        create_app(Settings(database_url="postgresql:///unused"), **additions)
