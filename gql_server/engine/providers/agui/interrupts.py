"""AG-UI's interrupts as ours, and our answers as its `resume`."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from ag_ui import core as ag

from gql_server.base.values import Json, as_text
from gql_server.engine.providers.history import parse_arguments
from gql_server.engine.providers.interface import Answer, Ask, ToolStarted


@dataclass(slots=True)
class Parked:
    """What the run's next request needs."""

    # The agent's shared state.
    state: Json = None
    approval_ids: list[str] = field(default_factory=list)
    # The calls that the interrupts are about.
    call_ids: list[str] = field(default_factory=list)
    # The subagent of each call that has no result yet.
    open_calls: dict[str, str | None] = field(default_factory=dict)
    # The agent asked by LangGraph's custom event.
    is_langgraph: bool = False


def ask_for(interrupt: ag.Interrupt, call: ToolStarted | None) -> Ask:
    is_approval = _is_approval(interrupt)
    request: dict[str, Json] = {"reason": interrupt.reason, "message" if is_approval else "question": interrupt.message}
    if call:
        request |= {"tool": call.name, "arguments": call.arguments}
    if interrupt.response_schema:
        request["schema"] = interrupt.response_schema
    if interrupt.metadata:
        request["metadata"] = interrupt.metadata
    return Ask(
        interrupt.id,
        "APPROVAL" if is_approval else "QUESTION",
        request,
        call_id=interrupt.tool_call_id,
        expires_at=_moment(interrupt.expires_at),
        subagent=interrupt.subagent_run_id or (call.subagent if call else None),
    )


def langgraph_interrupt(event: ag.CustomEvent, number: int) -> ag.Interrupt:
    """By default, ag-ui-langgraph reports an `interrupt()` only as this event, with its value as JSON text."""
    value = parse_arguments(event.value) if isinstance(event.value, str) else event.value
    details = value if isinstance(value, dict) else {}
    question = next(
        (text for key in ("question", "message") if isinstance(text := details.get(key), str)), as_text(value)
    )
    id = event.raw_event.get("id") if isinstance(event.raw_event, dict) else None
    return ag.Interrupt(
        id=str(id or f"on_interrupt:{number}"),
        reason="input_required",
        message=question,
        metadata={"value": value},
        subagent_run_id=event.subagent_run_id,
    )


def langgraph_command(answers: list[Answer], parked: Parked) -> dict[str, Json]:
    """Puts the answers in `forwardedProps`, by which alone older versions of ag-ui-langgraph resume."""
    if not (parked.is_langgraph and answers):
        return {}
    responses = {
        answer.key: answer.response if answer.status == "RESOLVED" else "Nobody answered." for answer in answers
    }
    return {"command": {"resume": responses if len(answers) > 1 else responses[answers[0].key]}}


def resume_entries(answers: list[Answer], parked: Parked) -> list[ag.ResumeEntry]:
    return [
        ag.ResumeEntry(interrupt_id=answer.key, status="resolved", payload=_payload(answer, parked))
        if answer.status == "RESOLVED"
        else ag.ResumeEntry(interrupt_id=answer.key, status="cancelled")
        for answer in answers
    ]


def _is_approval(interrupt: ag.Interrupt) -> bool:
    match interrupt.response_schema:
        case {"properties": {"approved": _}}:
            return True
        case None:
            return interrupt.reason in ("tool_call", "confirmation") or "approv" in interrupt.reason.lower()
    return False


def _payload(answer: Answer, parked: Parked) -> Json:
    if answer.key not in parked.approval_ids:
        return answer.response
    given = answer.response if isinstance(answer.response, dict) else {"reason": answer.response}
    payload = {"editedArgs": answer.arguments, **given, "approved": bool(answer.approved)}
    return {name: value for name, value in payload.items() if value is not None}


def _moment(text: str | None) -> datetime | None:
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text or "")
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    return None
