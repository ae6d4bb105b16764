"""Strawberry as it comes, with its parser and validation caches, orjson and asyncpg."""

import asyncio
import hashlib
import os
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime
from enum import Enum
from typing import Any

import asyncpg
import orjson
import strawberry
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.routing import Route, WebSocketRoute
from strawberry.asgi import GraphQL
from strawberry.exceptions import ConnectionRejectionError
from strawberry.extensions import ParserCache, ValidationCache

PAGE = """SELECT id, role, content, created_at, sequence FROM messages
    WHERE tenant_id = $1 AND session_id = $2 AND selected AND NOT deleted AND role <> 'SYSTEM'
    ORDER BY sequence LIMIT (SELECT $3::integer)"""

callers: dict[str, asyncpg.Record] = {}
listeners: defaultdict[str, set["asyncio.Queue[ReplyEvent]"]] = defaultdict(set)


@strawberry.enum
class Role(Enum):
    USER = "USER"
    ASSISTANT = "ASSISTANT"


@strawberry.type
class Message:
    id: strawberry.ID
    role: Role
    content: str
    created_at: datetime | None = None


@strawberry.type
class MessageEdge:
    cursor: str
    node: Message


@strawberry.type
class PageInfo:
    has_next_page: bool
    has_previous_page: bool
    start_cursor: str | None
    end_cursor: str | None


@strawberry.type
class MessageConnection:
    edges: list[MessageEdge]
    page_info: PageInfo


@strawberry.type
class ReplyEvent:
    cursor: str
    message: Message


@strawberry.input
class AppendMessageInput:
    id: strawberry.ID
    session_id: strawberry.ID
    role: Role
    content: str


@strawberry.type
class Session:
    id: strawberry.ID

    @strawberry.field
    async def messages(self, info: strawberry.Info, first: int) -> MessageConnection:
        rows = await app.state.pool.fetch(PAGE, info.context["caller"]["tenant_id"], self.id, first + 1)
        edges = [
            MessageEdge(cursor=f"message_{sequence}", node=Message(id=id, role=role, content=text, created_at=time))
            for id, role, text, time, sequence in rows[:first]
        ]
        start, end = (edges[0].cursor, edges[-1].cursor) if edges else (None, None)
        ends = PageInfo(has_next_page=len(rows) > first, has_previous_page=False, start_cursor=start, end_cursor=end)
        return MessageConnection(edges=edges, page_info=ends)


async def owns_session(info: strawberry.Info, id: str) -> bool:
    caller, sql = info.context["caller"], "SELECT true FROM sessions WHERE tenant_id = $1 AND owner = $2 AND id = $3"
    return bool(await app.state.pool.fetchval(sql, caller["tenant_id"], caller["subject"], id))


@strawberry.type
class Query:
    @strawberry.field
    async def session(self, info: strawberry.Info, id: strawberry.ID) -> Session | None:
        return Session(id=id) if await owns_session(info, id) else None


@strawberry.type
class Mutation:
    @strawberry.mutation
    async def append_message(self, info: strawberry.Info, input: AppendMessageInput) -> ReplyEvent:
        if info.context["caller"]["role"] != "ADMIN":
            raise PermissionError("Only an admin may append.")
        row = (input.id, input.session_id, input.role.value, input.content)
        await app.state.pool.execute("INSERT INTO appended VALUES ($1, $2, $3, $4)", *row)
        event = ReplyEvent(cursor=input.id, message=Message(id=input.id, role=input.role, content=input.content))
        for queue in listeners[input.session_id]:
            queue.put_nowait(event)
        return event


@strawberry.type
class Subscription:
    @strawberry.subscription
    async def agent_message(self, info: strawberry.Info, session_id: strawberry.ID) -> AsyncGenerator[ReplyEvent, None]:
        if not await owns_session(info, session_id):
            raise LookupError("There is no such session.")
        listeners[session_id].add(queue := asyncio.Queue[ReplyEvent]())
        try:
            while True:
                yield await queue.get()
        finally:
            listeners[session_id].remove(queue)


async def authenticate(authorization: str) -> asyncpg.Record | None:
    digest = hashlib.sha256(authorization.removeprefix("Bearer ").encode()).hexdigest()
    sql = "SELECT tenant_id, subject, role FROM api_keys WHERE hash = $1 AND revoked_at IS NULL"
    if digest not in callers and (caller := await app.state.pool.fetchrow(sql, digest)):
        callers[digest] = caller
    return callers.get(digest)


class View(GraphQL[Any, None]):
    async def get_context(self, request: Any, response: Any) -> dict[str, Any]:
        if request.scope["type"] == "websocket":
            return {}
        if caller := await authenticate(request.headers.get("authorization", "")):
            return {"caller": caller}
        raise HTTPException(401)

    async def on_ws_connect(self, context: Any) -> None:
        context["caller"] = await authenticate(context["connection_params"].get("Authorization", ""))
        if not context["caller"]:
            raise ConnectionRejectionError

    def encode_json(self, data: object) -> str:
        return orjson.dumps(data).decode()


@asynccontextmanager
async def lifespan(app: Starlette) -> AsyncIterator[None]:
    async def no_reset(_: object) -> None:
        """Spares the round trip of asyncpg's reset query."""

    planner = {"plan_cache_mode": "force_generic_plan", "enable_seqscan": "off", "jit": "off"}  # as the product's
    async with asyncpg.create_pool(
        os.environ["DATABASE_URL"], reset=no_reset, server_settings=planner
    ) as app.state.pool:
        yield


view = View(strawberry.Schema(Query, Mutation, Subscription, extensions=[ParserCache, ValidationCache]))
app = Starlette(routes=[Route("/graphql", view), WebSocketRoute("/graphql", view)], lifespan=lifespan)
