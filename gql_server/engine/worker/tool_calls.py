"""Makes the tool calls that a model asks for, or hands them to a person, a client or a subagent."""

import asyncio
import io
import logging
import mimetypes

import orjson

from gql_server.base.errors import ApiError, CallInDoubt, ToolError
from gql_server.base.tasks import cancel_all
from gql_server.base.values import Json, as_text, new_id, storable_json, storable_text
from gql_server.catalog.agents.rows import Agent
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.interrupts import open_interrupt
from gql_server.conversations.runs.replies import cut_to_utf8
from gql_server.conversations.runs.rows import InterruptKind, Run
from gql_server.conversations.runs.subagents import start_subagent
from gql_server.conversations.sessions.change import SessionChange
from gql_server.conversations.sessions.effects import forget_effect, record_reuse
from gql_server.conversations.sessions.parts import (
    CallStatus,
    ToolCallPart,
)
from gql_server.engine.tools.interface import SignInRequired, Tool, ToolContext
from gql_server.engine.tools.tool_files import ToolFile
from gql_server.engine.worker.assignment import Assignment
from gql_server.engine.worker.effects import answer_from_record
from gql_server.engine.worker.offers import Offer
from gql_server.engine.worker.reply import Reply
from gql_server.engine.worker.reply.recorder import recording_effects
from gql_server.engine.worker.spans import tool_span

logger = logging.getLogger(__name__)


def _fault(call: ToolCallPart, offer: Offer | None) -> str | None:
    if offer is None:
        return f"There is no tool named {call.name!r}."
    if not isinstance(call.arguments, dict):
        return "The arguments must be a JSON object."
    text = call.arguments.get(offer.text_argument)
    if offer.text_argument and not (isinstance(text, str) and text.strip()):
        return f"The argument {offer.text_argument!r} must be some text."
    return None


def _acts(offer: Offer) -> bool:
    return not offer.target.read_only if isinstance(offer.target, Tool) else offer.target == "CLIENT_TOOL"


class ToolCalls:
    """Works from the reply's open parts alone, so it does the same after a park or a crash as after a step."""

    def __init__(self, backend: Backend, assignment: Assignment, reply: Reply) -> None:
        self._backend = backend
        self._config = backend.config.runs
        self._reply = reply
        self._run = assignment.run
        self._offers = assignment.offers
        self._caller = assignment.caller
        self._assignment = assignment
        self._has_effects = assignment.session.has_effects
        # By the id of the call that needs it.
        self._sign_ins: dict[str, SignInRequired] = {}

    def _open(self) -> list[ToolCallPart]:
        return [
            part
            for part in self._reply.parts
            if isinstance(part, ToolCallPart) and part.status == "RUNNING" and not (part.outside or part.subrun_id)
        ]

    def _finish(self, call: ToolCallPart, status: CallStatus, result: Json) -> None:
        result = storable_json(result)
        text = result if isinstance(result, str) else orjson.dumps(result).decode()
        limit = self._config.tool_result_bytes
        if len(encoded := text.encode()) > limit:
            if isinstance(result, str):
                result = cut_to_utf8(text, limit)
            else:
                result = {"cut": True, "bytes": len(encoded), "start": encoded[:limit].decode(errors="ignore")}
                call.text = call.text or cut_to_utf8(text, limit)
        call.finish(status, result)
        self._reply.mark_changed(call)

    async def make_direct_calls(self) -> None:
        """In parallel, and each only after it is stored as started. A repeat of a call that acted is not made."""
        direct = []
        for call in self._open():
            offer = self._offers.get(call.name)
            if fault := _fault(call, offer):
                self._finish(call, "FAILED", fault)
            elif offer and _acts(offer) and await self._answer_if_repeated(call):
                continue
            elif offer and isinstance(offer.target, Tool) and (call.approved or not offer.approver):
                direct.append((call, offer.target))
        if direct:
            for call, _ in direct:
                call.start()
                self._reply.mark_changed(call)
            acting = [call for call, tool in direct if not tool.read_only]
            self._has_effects |= bool(acting)
            await self._reply.commit(recording_effects(acting, settled=False))
            tasks = [asyncio.create_task(self._make(call, tool)) for call, tool in direct]
            try:
                await asyncio.gather(*tasks)
            finally:
                await cancel_all(tasks)

    async def _answer_if_repeated(self, call: ToolCallPart) -> bool:
        past = await answer_from_record(self._backend.db, self._assignment, call) if self._has_effects else None
        if past:
            self._reply.mark_changed(call)
            await self._reply.commit(lambda change, _: record_reuse(change, call, past))
        return past is not None

    async def _make(self, call: ToolCallPart, tool: Tool) -> None:
        with tool_span(call):
            is_settled = await self._call(call, tool)
        if call.id in self._sign_ins:
            call.started, call.started_at = False, None
            self._reply.mark_changed(call)
            await self._reply.commit(lambda change, _: forget_effect(change, call))
            return
        await self._reply.commit(recording_effects([call] if is_settled and not tool.read_only else [], settled=True))

    async def _call(self, call: ToolCallPart, tool: Tool) -> bool:
        """Finishes the call. False if it is in doubt whether it took effect."""
        seconds, most_files = self._config.tool_seconds, self._backend.config.limits.files_per_message
        try:
            async with asyncio.timeout(seconds) as time_limit:
                result = await tool.call(call.arguments, ToolContext.of(self._caller, call.id))
            for file in result.files[:most_files]:
                await self._attach(call, file)
            text = result.text
            if len(result.files) > most_files:
                text = f"[Only the first {most_files} files are kept.]\n{text or as_text(result.value)}"
            call.text = cut_to_utf8(storable_text(text), self._config.tool_result_bytes)
            self._finish(call, "SUCCEEDED", result.value)
        except SignInRequired as sign_in:
            self._sign_ins[call.id] = sign_in
        except ToolError as error:
            self._finish(call, "FAILED", str(error))
            return not isinstance(error, CallInDoubt)
        except Exception:
            if time_limit.expired():
                cause = f"The tool timed out after {seconds:g} seconds. It may still have taken effect."
            else:
                logger.exception("A tool failed", extra={"run_id": self._run.id, "session_id": self._run.session_id})
                cause = "The tool failed with an internal error."
            self._finish(call, "FAILED", cause)
            return False
        return True

    async def _attach(self, call: ToolCallPart, given: ToolFile) -> None:
        """It becomes a file of the session's owner, within their limits."""
        run, name = self._run, given.name or call.name + (mimetypes.guess_extension(given.media_type) or "")
        try:
            content = io.BytesIO(given.content)
            file = await self._backend.files.save(run.tenant_id, run.owner, name, given.media_type, content)
        except ApiError as error:
            raise CallInDoubt(f"The call was made, but its file could not be kept. {error.message}") from None
        self._reply.add_file(file, call)

    def mark_waiting_calls(self) -> list[ToolCallPart]:
        """The calls that a person, a browser or a subagent answers. Pass them to `start_waits` as the run parks."""
        waiting = self._open()
        for call in waiting:
            offer = self._offers[call.name]
            if isinstance(offer.target, Agent):
                call.subrun_id = new_id()
            else:
                call.status = "AWAITING_INPUT"
            self._reply.mark_changed(call)
        return waiting

    def start_waits(self, change: SessionChange, run: Run, waiting: list[ToolCallPart]) -> None:
        for call in waiting:
            offer = self._offers[call.name]
            target = offer.target
            if call.subrun_id and isinstance(target, Agent):
                start_subagent(change, run, self._reply.stored_message(), target, call)
            elif (sign_in := self._sign_ins.pop(call.id, None)) and isinstance(target, Tool):
                asked = {"toolServer": sign_in.server, "url": sign_in.url}
                asked |= {} if target.is_sign_in else {"tool": call.name}
                open_interrupt(change, run, "AUTHORIZATION", asked, call, seconds=sign_in.seconds)
            elif target == "QUESTION":
                open_interrupt(change, run, "QUESTION", {"question": call.arguments["question"]}, call)
            else:
                kind: InterruptKind = "CLIENT_TOOL" if target == "CLIENT_TOOL" else "APPROVAL"
                request = {"tool": call.name, "arguments": call.arguments}
                open_interrupt(change, run, kind, request, call, for_staff=offer.approver == "STAFF")
