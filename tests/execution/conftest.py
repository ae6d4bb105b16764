"""An engine on a small schema whose resolvers a test controls."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from types import SimpleNamespace

import orjson
import pytest
import strawberry

from gql_server.base.config import Limits
from gql_server.base.scope import Scope
from gql_server.server.api.execution import Engine, RequestErrors
from gql_server.server.api.loaders import Loaders
from gql_server.server.api.permissions import AnyCaller, IsAdmin
from gql_server.server.api.types.fields import BUILT_IN


@strawberry.input
class Note:
    text: str | None = None
    tags: list[str] | None = None
    data: strawberry.scalars.JSON | None = None
    limit: strawberry.Maybe[int] = None


@strawberry.type
class Page:
    nodes: list["Item"]


@strawberry.type
class Item:
    n: int

    @strawberry.field(metadata=BUILT_IN)
    async def loaded(self, info: strawberry.Info, suffix: str = "") -> str:
        return f"{await info.context.load()}{suffix}"

    @strawberry.field(metadata=BUILT_IN)
    def reader(self, info: strawberry.Info) -> str:
        return repr(info.context.scope)

    @strawberry.field(metadata=BUILT_IN)
    def page(self, first: int | None = None, last: int | None = None) -> Page:
        return Page(nodes=[])

    @strawberry.field(metadata={**BUILT_IN, "list_size": 2})
    def short_page(self, first: int | None = None) -> Page:
        return Page(nodes=[])

    @strawberry.field(metadata=BUILT_IN)
    def copies(self) -> list["Item"]:
        return [self] * self.n


@strawberry.type
class Query:
    @strawberry.field(metadata=BUILT_IN, permission_classes=[AnyCaller])
    def item(self, n: int = 1) -> Item | None:
        return Item(n=n)

    @strawberry.field(metadata=BUILT_IN, permission_classes=[AnyCaller])
    def echo(self, note: Note, info: strawberry.Info) -> strawberry.scalars.JSON | None:
        return [note.text, note.data, info.context.scope.tenant]

    @strawberry.field(metadata=BUILT_IN, permission_classes=[IsAdmin])
    def secret(self) -> str | None:
        return "secret"


@strawberry.type
class Subscription:
    @strawberry.subscription(metadata=BUILT_IN, permission_classes=[AnyCaller])
    async def items(self, info: strawberry.Info, after: str | None = None) -> AsyncIterator[Item]:
        return info.context.open_stream()

    @strawberry.subscription(metadata=BUILT_IN, permission_classes=[IsAdmin])
    async def secrets(self, info: strawberry.Info) -> AsyncIterator[Item]:
        return info.context.open_stream()


SCHEMA = strawberry.Schema(Query, subscription=Subscription)


@dataclass
class World:
    """`outcomes` feeds the `loaded` field: a value, an exception to raise, or a future to wait on."""

    outcomes: list = field(default_factory=list)
    loaded_in: list = field(default_factory=list)
    streams: list = field(default_factory=list)

    def engine(self, **limits):
        return Engine(SCHEMA, Limits(**limits))

    def context(self, scope=None):
        context = SimpleNamespace(scope=scope or Scope.admin("acme"), open_stream=self._open_stream)
        context.loaders = Loaders(None, context.scope)
        context.load = lambda: self._load(context)
        return context

    def publish(self, event):
        for stream in self.streams:
            stream.put_nowait(event)

    async def _load(self, context):
        self.loaded_in.append(context)
        outcome = self.outcomes.pop(0) if self.outcomes else "ok"
        await asyncio.sleep(0)
        if isinstance(outcome, Exception):
            raise outcome
        return await outcome if asyncio.isfuture(outcome) else outcome

    def _open_stream(self):
        self.streams.append(stream := asyncio.Queue())

        async def events():
            try:
                while (event := await stream.get()) is not None:
                    if isinstance(event, Exception):
                        raise event
                    yield event
            finally:
                self.streams.remove(stream)

        return events()


@pytest.fixture
def world():
    return World()


@pytest.fixture
def ask(world):
    """The response to a query, also when it is refused."""

    async def ask(query, variables=None, *, scope=None, name=None, **limits):
        engine = world.engine(**limits)
        try:
            body = await engine.execute(await engine.prepare(query, name), variables, world.context(scope))
        except RequestErrors as refused:
            body = refused.body()
        return orjson.loads(body)

    return ask
