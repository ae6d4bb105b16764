"""A turn's changes as AG-UI events. Each text or reasoning part is a message, and each call has its part's id."""

from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from typing import assert_never

import orjson

from gql_server.base.values import Json, as_text
from gql_server.conversations.runs.rows import Interrupt, Run
from gql_server.conversations.runs.turn_state import TurnState
from gql_server.conversations.sessions.parts import Part, TextPart
from gql_server.server.api.routes.chat import following
from gql_server.server.api.routes.chat.following import Call, Prose, name_and_input, output_of, step_of

_APPROVAL_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}, "editedArgs": {"type": "object"}},
    "required": ["approved"],
}
_APPROVAL_SCHEMA_HASH = f"sha256:{sha256(orjson.dumps(_APPROVAL_SCHEMA, option=orjson.OPT_SORT_KEYS)).hexdigest()}"


def _author(run: Run) -> dict[str, Json]:
    return {"subagentRunId": run.id} if run.parent_id else {}


def _event(type: str, run: Run, **fields: Json) -> Json:
    return {"type": type, **_author(run), **fields}


def _result_id(call: Part) -> str:
    return f"{call.id}-result"


class Encoder:
    """Keeps a copy of the client's messages, because only a snapshot of them all can take one back."""

    def __init__(self, thread_id: str, run_id: str, messages: list[Json]) -> None:
        self._ids = {"threadId": thread_id, "runId": run_id}
        self._messages: dict[str, Json] = {message["id"]: message for message in messages}
        self._texts: dict[str, list[str]] = {}
        # The message that holds each step's calls.
        self._holders: dict[tuple[str, int], str] = {}
        self._open_subagents: dict[str, Run] = {}
        # The `function` of each call that has begun and not ended, in the copy of the client's messages.
        self._open_calls: dict[str, Json] = {}

    def start(self, turn: TurnState) -> Json:
        return {"type": "RUN_STARTED", **self._ids, "metadata": {"sessionId": turn.session.id, "runId": turn.id}}

    def encode(self, change: following.Change) -> Iterator[Json]:
        run = change.run
        match change:
            case following.ProseStarted(part=part):
                yield from self._start_prose(run, part)
            case following.ProseAdded(part=part, text=text):
                self._texts[part.id].append(text)
                kind = "TEXT" if isinstance(part, TextPart) else "REASONING"
                yield _event(f"{kind}_MESSAGE_CONTENT", run, messageId=part.id, delta=text)
            case following.ProseEnded(part=part):
                ends = (
                    ["TEXT_MESSAGE_END"] if isinstance(part, TextPart) else ["REASONING_MESSAGE_END", "REASONING_END"]
                )
                yield from (_event(type, run, messageId=part.id) for type in ends)
            case following.StateChanged(state=state):
                yield {"type": "STATE_SNAPSHOT", "snapshot": state}
            case following.ArgumentsAdded(part=begun, text=text):
                yield from self._add_arguments(run, begun, text)
            case following.CallStarted(part=call):
                yield from self._end_arguments(run, call)
            case following.CallEnded(part=call):
                result = {"role": "tool", "toolCallId": call.id, "content": as_text(output_of(call))}
                self._messages[_result_id(call)] = {"id": _result_id(call), **_author(run), **result}
                yield _event("TOOL_CALL_RESULT", run, messageId=_result_id(call), **result)
            case following.SubrunStarted(part=part):
                parents = {"parentToolCallId": part.id} if isinstance(part, Call) else {}
                if run.parent_id in self._open_subagents:
                    parents["parentSubagentRunId"] = run.parent_id
                self._open_subagents[run.id] = run
                yield _event("SUBAGENT_STARTED", run, name=run.name, **parents)
            case following.SubrunEnded():
                yield self._end_subagent(run, [])
            case following.StepWithdrawn(parts=parts):
                ids = [withdrawn.id for withdrawn in parts if self._open_calls.pop(withdrawn.id, None)]
                yield from (_event("TOOL_CALL_END", run, toolCallId=id) for id in ids)
                yield self._snapshot_without(parts)
            case _:
                assert_never(change)

    def finish(self, turn: TurnState) -> Iterator[Json]:
        for run in reversed(list(self._open_subagents.values())):
            yield self._end_subagent(turn.runs.get(run.id, run), turn.questions)
        if failed := turn.failed_run:
            yield {"type": "RUN_ERROR", "message": failed.error_message, "code": failed.error_code}
            return
        if turn.went_to_staff:
            yield {"type": "CUSTOM", "name": "takenOver", "value": {"sessionId": turn.session.id}}
        usage = dict(zip(("inputTokens", "outputTokens"), turn.tokens, strict=True))
        # A turn's counts are given once, so that a client can add up its runs.
        counts = {"usage": [usage]} if turn.has_ended else {}
        yield {"type": "RUN_FINISHED", **self._ids, "outcome": self._outcome(turn), **counts}

    def _start_prose(self, run: Run, part: Prose) -> Iterator[Json]:
        role = "assistant" if isinstance(part, TextPart) else "reasoning"
        self._messages.setdefault(part.id, {"id": part.id, "role": role, **_author(run)})
        self._texts.setdefault(part.id, [self._messages[part.id].get("content") or ""])
        if isinstance(part, TextPart):
            self._holders[step_of(part)] = part.id
            self._messages[part.id]["name"] = run.name
            yield _event("TEXT_MESSAGE_START", run, messageId=part.id, role=role, name=run.name)
        else:
            yield _event("REASONING_START", run, messageId=part.id)
            yield _event("REASONING_MESSAGE_START", run, messageId=part.id, role=role)

    def _add_arguments(self, run: Run, call: Call, text: str) -> Iterator[Json]:
        if call.id not in self._open_calls:
            name, _ = name_and_input(call)
            id = self._holders.setdefault(step_of(call), f"{call.id}-message")
            holder = self._messages.setdefault(id, {"id": id, "role": "assistant", **_author(run)})
            function = self._open_calls[call.id] = {"name": name, "arguments": ""}
            holder.setdefault("toolCalls", []).append({"id": call.id, "type": "function", "function": function})
            yield _event("TOOL_CALL_START", run, toolCallId=call.id, toolCallName=name, parentMessageId=id)
        if text:
            self._open_calls[call.id]["arguments"] += text
            yield _event("TOOL_CALL_ARGS", run, toolCallId=call.id, delta=text)

    def _end_arguments(self, run: Run, call: Call) -> Iterator[Json]:
        """Sends them whole if none were streamed, and corrects them if they are not the stored ones."""
        _, input = name_and_input(call)
        arguments = orjson.dumps(input).decode()
        if not self._open_calls.get(call.id, {}).get("arguments"):
            yield from self._add_arguments(run, call, arguments)
        function = self._open_calls.pop(call.id)
        yield _event("TOOL_CALL_END", run, toolCallId=call.id)
        with suppress(orjson.JSONDecodeError):
            if orjson.loads(function["arguments"]) == input:
                return
        function["arguments"] = arguments
        yield self._snapshot_without([])

    def _end_subagent(self, run: Run, questions: list[Interrupt]) -> Json:
        del self._open_subagents[run.id]
        if run.status == "COMPLETED":
            return _event("SUBAGENT_FINISHED", run)
        if questions and not run.finished_at:
            ids = [asked.id for asked in questions if asked.run_id == run.id and not _is_client_call(asked)]
            return _event("SUBAGENT_FINISHED", run, outcome={"type": "suspended", "interruptIds": ids})
        message = run.error_message or "The subagent was cancelled."
        return _event("SUBAGENT_ERROR", run, message=message, code=run.error_code or "ABORTED")

    def _snapshot_without(self, parts: list[Part]) -> Json:
        for part in parts:
            self._texts.pop(part.id, None)
            self._holders.pop(step_of(part), None)
            # Clients keep their own reasoning messages if a snapshot has none, so these are emptied instead.
            if part.kind == "REASONING" and part.id in self._messages:
                self._messages[part.id]["content"] = ""
                continue
            for id in (part.id, f"{part.id}-message", _result_id(part)):
                self._messages.pop(id, None)
        for id, pieces in self._texts.items():
            self._messages[id]["content"] = "".join(pieces)
        return {"type": "MESSAGES_SNAPSHOT", "messages": list(self._messages.values())}

    def _outcome(self, turn: TurnState) -> Json:
        if asking := [asked for asked in turn.questions if not _is_client_call(asked)]:
            return {"type": "interrupt", "interrupts": [self._interrupt(turn, asked) for asked in asking]}
        if turn.questions:
            return {"type": "success", "pendingToolCallIds": [asked.part_id for asked in turn.questions]}
        return {"type": "cancelled" if turn.was_aborted else "success"}

    def _interrupt(self, turn: TurnState, asked: Interrupt) -> Json:
        request = asked.request if isinstance(asked.request, dict) else {}
        message = request.get("question") or request.get("message")
        is_approval, reason = asked.kind == "APPROVAL", "input_required"
        if asked.kind == "AUTHORIZATION":
            reason, message = "gql-server:authorization", _sign_in_message(request)
        # TanStack AI's client answers only an interrupt that is bound to its run like this.
        binding = {"v": 1, "kind": "generic", "interruptId": asked.id, "interruptedRunId": self._ids["runId"]}
        binding |= {"generation": 0} | ({"responseSchemaHash": _APPROVAL_SCHEMA_HASH} if is_approval else {})
        # A hidden subagent's call was not sent.
        call_id = asked.part_id if asked.message_id in turn.replies else None
        fields = {
            "id": asked.id,
            "reason": ("tool_call" if call_id else "confirmation") if is_approval else reason,
            "message": message and as_text(message),
            "toolCallId": call_id,
            "responseSchema": _APPROVAL_SCHEMA if is_approval else None,
            "expiresAt": asked.expires_at and asked.expires_at.isoformat(),
            "metadata": {"request": asked.request, "tanstack:interruptBinding": binding},
        }
        return _author(turn.runs[asked.run_id]) | {name: value for name, value in fields.items() if value}


def _sign_in_message(request: dict[str, Json]) -> str:
    server, url = request["toolServer"], request["url"]
    return f"Sign in to {server} to go on: {url}" if url else f"Connect your account at {server} to go on."


def _is_client_call(asked: Interrupt) -> bool:
    """AG-UI has no interrupt for these: the client answers the call with a tool message."""
    return asked.kind == "CLIENT_TOOL" and asked.part_id is not None
