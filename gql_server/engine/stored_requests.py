"""A request to a model, stored as references to messages and shown again on demand.

A copy for each step would grow with the square of a conversation, and would outlive a deleted message.
"""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import assert_never

import orjson

from gql_server.base.values import Json, as_text, storable_json
from gql_server.catalog.usage.calls import ModelCall, StoredRequest
from gql_server.conversations.sessions.parts import (
    PARTS,
    CommandPart,
    FilePart,
    Part,
    ReasoningPart,
    SubagentPart,
    TextPart,
    ToolCallPart,
)
from gql_server.conversations.sessions.summaries import Summary
from gql_server.engine.preambles import StoredPreamble, read_preamble, tool_as_json
from gql_server.engine.providers.history import shortened
from gql_server.engine.providers.interface import HistoryMessage, Request
from gql_server.engine.providers.stored_messages import COLUMNS, SAID, message_from, shown_parts, summary_message
from gql_server.storage.db.database import Reader

# By parent, since the selected branch may have changed. The walk ends at $3, or where retention has cut it.
_RANGE = f"""
WITH RECURSIVE path AS (
    SELECT *, 0 AS distance FROM messages WHERE tenant_id = $1 AND id = $4
    UNION ALL SELECT parent.*, distance + 1 FROM path, LATERAL (
        SELECT * FROM messages WHERE tenant_id = $1 AND id = path.parent_id LIMIT 1
    ) parent WHERE path.id <> $3
)
SELECT {COLUMNS} FROM path messages WHERE {SAID} ORDER BY distance DESC"""

_REPLY_PARTS = f"SELECT {PARTS.columns} FROM parts WHERE tenant_id = $1 AND message_id = $2 ORDER BY position"
_SUMMARY = "SELECT text FROM summaries WHERE tenant_id = $1 AND session_id = $2 AND message_id = $3 AND NOT dropped"

# Messages that the server adds, and that quote no stored message.
_QUOTE_NOTHING = ("goal", "left-out", "left-calls", "notes")
_UUID_LENGTH = 36


def _parts_as_json(parts: list[Part]) -> Iterator[Json]:
    for part in parts:
        match part:
            case TextPart():
                yield {"type": "text", "text": part.text}
            case ReasoningPart():
                yield {"type": "reasoning", "text": part.text}
            case ToolCallPart():
                call = {"id": part.call_id, "name": part.name, "arguments": part.arguments}
                yield {"type": "toolCall", **call, "status": part.status, "result": part.result}
            case CommandPart():
                yield {"type": "command", "command": part.name, "exitCode": part.exit_code}
            case FilePart():
                yield {"type": "file", "fileId": part.file_id, "name": part.name}
            case SubagentPart():
                pass
            case _:
                assert_never(part)


def messages_as_json(messages: list[HistoryMessage]) -> list[Json]:
    return [{"role": message.role, "parts": list(_parts_as_json(message.parts))} for message in messages]


def _digest(messages: list[Json]) -> str:
    return hashlib.sha256(orjson.dumps(messages, option=orjson.OPT_SORT_KEYS)).hexdigest()[:32]


def _stored(
    request: Request, preamble: StoredPreamble, sources: list[Json], shown: list[Json], *, copies: bool, **more: Json
) -> StoredRequest:
    content = {
        "instructions": preamble.instructions,
        "tools": preamble.tools,
        "settings": request.settings,
        "outputSchema": request.output_schema,
        "sources": sources,
        "digest": _digest(shown),
    }
    return StoredRequest(storable_json(content | more), copies, preamble.pieces)


def copy_of(request: Request) -> StoredRequest:
    """Copies, for the record, a request that the server wrote, such as a summary's. Each message is in few."""
    shown = messages_as_json(request.history)
    preamble = StoredPreamble(request.instructions, list(map(tool_as_json, request.tools)), [])
    return _stored(request, preamble, [{"copy": message} for message in shown], shown, copies=True)


def references_of(
    request: Request,
    preamble: StoredPreamble,
    *,
    reply_id: str,
    summary: Summary | None,
    result_limits: Mapping[str, int],
    left_out: Json,
) -> StoredRequest:
    """Gives a step's request by references. `result_limits` has each shortened result's size, by its part's id."""
    shown = messages_as_json(request.history)
    sources: list[Json] = []
    copies, may_extend = False, False
    for message, as_json in zip(request.history, shown, strict=True):
        if message.id == reply_id:
            sources.append({"reply": message.id, "parts": len(message.parts)})
        elif summary and message.id == summary_message(summary.message_id, "").id:
            sources.append({"summary": summary.message_id})
        elif message.id == request.run_id or len(message.id) != _UUID_LENGTH:  # the server added it
            sources.append({"copy": as_json})
            copies |= message.id not in _QUOTE_NOTHING
        elif may_extend and "last" in sources[-1]:
            sources[-1]["last"] = message.id
        else:
            sources.append({"first": message.id, "last": message.id})
            # The system messages at the start may have been picked out of turns that are left out.
            may_extend = may_extend or message.role != "SYSTEM"
    limits = _limit_changes(request.history, result_limits) if result_limits else {}
    return _stored(request, preamble, sources, shown, copies=copies, limitChanges=limits, leftOut=left_out)


def _limit_changes(messages: list[HistoryMessage], limits: Mapping[str, int]) -> dict[str, int | None]:
    """The parts at which the limit on results changes. Most shortened results have the same, so these are few."""
    changes: dict[str, int | None] = {}
    current = None
    for part in (part for message in messages for part in message.parts if isinstance(part, ToolCallPart)):
        limit = limits.get(part.id)
        if limit != current and (limit or len(as_text(part.result).encode()) > (current or 0)):
            changes[part.id] = current = limit
    return changes


async def _read_source(db: Reader, call: ModelCall, source: Json) -> list[HistoryMessage]:
    if "summary" in source:
        text = await db.fetchval(_SUMMARY, call.tenant_id, call.session_id, source["summary"])
        return [] if text is None else [summary_message(source["summary"], text)]
    if "reply" in source:
        parts = shown_parts(PARTS.load(await db.fetch(_REPLY_PARTS, call.tenant_id, source["reply"])))
        return [HistoryMessage(source["reply"], "ASSISTANT", parts[: source["parts"]])] if parts else []
    records = await db.fetch(_RANGE, call.tenant_id, call.agent_id, source["first"], source["last"])
    return list(filter(None, map(message_from, records)))


async def render_request(db: Reader, call: ModelCall, stored: Json) -> Json:
    """The request with its messages as they are now. `changedSince` says whether that differs from what was sent."""
    if not (preamble := await read_preamble(db, call.tenant_id, stored["instructions"], stored["tools"])):
        return None
    instructions, tools = preamble
    messages: list[Json] = []
    limit, changes = None, stored.get("limitChanges", {})
    for source in stored["sources"]:
        if "copy" in source:
            messages.append(source["copy"])
            continue
        read = await _read_source(db, call, source)
        for message in read:
            for position, part in enumerate(message.parts):
                if isinstance(part, ToolCallPart) and (limit := changes.get(part.id, limit)):
                    text = as_text(part.result)
                    if (cut := shortened(text, limit)) != text:
                        message.parts[position] = replace(part, result=cut)
        messages += messages_as_json(read)
    return {
        "model": call.model,
        "instructions": instructions,
        "tools": tools,
        "settings": stored["settings"],
        "outputSchema": stored["outputSchema"],
        "messages": messages,
        "leftOut": stored.get("leftOut"),
        "changedSince": _digest(messages) != stored["digest"],
    }
