"""Keeps a run from repeating a call that acted: tells the model of it, and answers a repeat from the record."""

from dataclasses import replace
from functools import partial

import orjson

from gql_server.base.tasks import outlast_outage
from gql_server.base.values import as_text
from gql_server.conversations.runs.replies import UNKNOWN_OUTCOME
from gql_server.conversations.sessions.change import SessionChange
from gql_server.conversations.sessions.effects import (
    PastCall,
    Viewpoint,
    left_calls,
    lock_family,
    record_effects,
    standing_call,
)
from gql_server.conversations.sessions.parts import ToolCallPart
from gql_server.engine.providers.history import shortened
from gql_server.engine.tools.interface import Tool
from gql_server.engine.worker.assignment import Assignment
from gql_server.storage.db.database import Reader

_TOLD_CALLS = 30
_TOLD_BYTES = 600
_HEADING = (
    "These calls were really made in this conversation, in replies that you are not shown. "
    "What they did has not been undone, so do not do it again unless the user asks for it once more."
)
_PENDING_ELSEWHERE = "Not made: an identical call is pending in a copy of this conversation, which gets its result."
_NOT_REPEATED = "[This call was not made again. An identical one was made before, and gave this:]"


def _viewpoint(assignment: Assignment) -> Viewpoint:
    run = assignment.run
    return Viewpoint(run.tenant_id, run.session_id, run.regenerates_id, run.turn)


async def left_calls_notice(db: Reader, assignment: Assignment) -> str:
    """What the run's model is told of the calls that acted outside its transcript. Empty if there are none."""
    if not assignment.session.has_effects:
        return ""
    calls, count = await outlast_outage(partial(left_calls, db, _viewpoint(assignment), _TOLD_CALLS))
    own_tools = {name for name, offer in assignment.offers.items() if isinstance(offer.target, Tool)}
    lines = []
    for past in calls:
        # Another agent's tool may give what this one must not know. A subagent learns only what concerns its tools.
        is_own = past.agent_id == assignment.run.agent_id or past.part.name in own_tools
        if is_own or not assignment.run.parent_id:
            is_strangers = assignment.session.may_be_anybodys and past.effect.reply_id is None
            shown = replace(past, part=replace(past.part, arguments=None)) if is_strangers else past
            lines.append(_described(shown, with_result=is_own and not is_strangers))
    if lines and count > _TOLD_CALLS:
        lines.append(f"There were {count - _TOLD_CALLS} more before these.")
    return "\n".join([_HEADING, *lines]) if lines else ""


def _described(past: PastCall, *, with_result: bool) -> str:
    call = past.part
    arguments = "" if call.arguments is None else shortened(orjson.dumps(call.arguments).decode(), _TOLD_BYTES)
    line = f"- {shortened(call.name, _TOLD_BYTES)}({arguments}): {'unknown' if call.is_open else call.status.lower()}"
    result = (call.text or as_text(call.result or "")) if with_result else ""
    return f"{line}, {orjson.dumps(shortened(result, _TOLD_BYTES)).decode()}" if result else line


async def answer_from_record(db: Reader, assignment: Assignment, call: ToolCallPart) -> PastCall | None:
    """Finishes the call with the result of an identical one that must not be repeated, and returns that one."""
    by_client = assignment.offers[call.name].target == "CLIENT_TOOL"
    past = await outlast_outage(partial(standing_call, db, _viewpoint(assignment), call, by_client=by_client))
    if past is None:
        return None
    made = past.part
    if made.is_open:
        call.finish("FAILED", UNKNOWN_OUTCOME)
        return past
    if made.status == "PENDING" and past.effect.reply_id is None:
        call.finish("FAILED", _PENDING_ELSEWHERE)
        return past
    call.finish(made.status, made.result)
    if isinstance(made, ToolCallPart) and made.status == "PENDING":  # they end together
        call.pending_id = made.pending_id
    call.text = made.text.removeprefix(f"{_NOT_REPEATED}\n")
    if past.is_shown:  # the model has seen that result, and would take this for a new one
        call.text = f"{_NOT_REPEATED}\n{call.text or as_text(made.result)}"
    return past


async def claim_calls(change: SessionChange, assignment: Assignment, calls: list[ToolCallPart]) -> bool:
    """Records calls that are about to be made. Records none, and is False, if a fork has just claimed one of them."""
    if await lock_family(change):
        for call in calls:
            past = await standing_call(change.tx, _viewpoint(assignment), call, by_client=False)
            if past and past.effect.reply_id is None:
                return False
    await record_effects(change, calls, settled=False)
    return True
