"""Stores a request's preamble, which is its instructions and tools, without repeating it for each call.

Each long stretch becomes a piece, in whose place the request has `{"piece": DIGEST}`. The tenant's text is shared by
all its sessions. What may be an owner's is shared only within a session, so that deleting the session leaves none.
"""

import hashlib
from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter
from typing import Generic, NamedTuple, TypeVar

import orjson

from gql_server.base.sandboxes import is_sandbox
from gql_server.base.values import Json
from gql_server.catalog.usage.calls import RequestPiece, read_pieces
from gql_server.conversations.runs.rows import Run
from gql_server.engine.providers.interface import ToolSpec
from gql_server.storage.db.database import Reader

_T = TypeVar("_T")

# In bytes. A shorter stretch stays in its request.
_SHORTEST_PIECE = 400


class Stretch(NamedTuple, Generic[_T]):
    """Some text of the instructions, or one tool."""

    content: _T
    # It may hold an owner's text, or tell something about them.
    is_personal: bool = False


class StoredPreamble(NamedTuple):
    # The text itself if no piece stands in it, and otherwise a list of texts and pieces.
    instructions: Json
    # A piece in this list stands for several tools.
    tools: list[Json]
    pieces: list[RequestPiece]


def tool_as_json(tool: ToolSpec) -> Json:
    return {"name": tool.name, "description": tool.description, "parameters": tool.parameters}


def stored_preamble(
    run: Run, instructions: Iterable[Stretch[str]], tools: Iterable[Stretch[ToolSpec]]
) -> StoredPreamble:
    pieces: list[RequestPiece] = []

    def reference_to(content: Json, is_personal: bool) -> Json:
        if len(written := orjson.dumps(content)) < _SHORTEST_PIECE:
            return None
        # Nothing of a sandbox may outlast its forks.
        is_shared = not (is_personal or is_sandbox(run.tenant_id))
        digest = hashlib.sha256(written if is_shared else run.session_id.encode() + written).hexdigest()[:32]
        pieces.append(RequestPiece(digest, content, is_shared))
        return {"piece": digest}

    texts: list[Json] = []
    for is_personal, stretches in groupby(instructions, attrgetter("is_personal")):
        text = "".join(stretch.content for stretch in stretches)
        texts.append(reference_to(text, is_personal) or text)
    stored_instructions = texts if pieces else "".join(texts)
    stored_tools: list[Json] = []
    for is_personal, alike in groupby(tools, attrgetter("is_personal")):
        listed = [tool_as_json(tool.content) for tool in alike]
        stored_tools += [reference] if (reference := reference_to(listed, is_personal)) else listed
    return StoredPreamble(stored_instructions, stored_tools, pieces)


def _digest_in(item: Json) -> str | None:
    return item.get("piece") if isinstance(item, dict) else None


async def read_preamble(db: Reader, tenant: str, instructions: Json, tools: list[Json]) -> tuple[str, Json] | None:
    """Gives stored instructions and tools as they were sent, or None if a piece of them has been deleted."""
    texts = [instructions] if isinstance(instructions, str) else instructions
    digests = {digest for item in (*texts, *tools) if (digest := _digest_in(item))}
    found = await read_pieces(db, tenant, list(digests)) if digests else {}
    if len(found) < len(digests):
        return None

    def whole(item: Json, unless_a_piece: Json) -> Json:
        digest = _digest_in(item)
        return found[digest] if digest else unless_a_piece

    return "".join(whole(text, text) for text in texts), [tool for item in tools for tool in whole(item, [item])]
