"""The rules by which a send is refused, on every route. Regenerating and retrying share the `require_` ones."""

import re
from dataclasses import replace

from gql_server.base.errors import BadInput, Conflict, Forbidden, LimitExceeded
from gql_server.base.scope import Scope
from gql_server.catalog.usage.budgets import budget_refusal
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.ending import abort_runs
from gql_server.conversations.runs.interrupts import end_client_tool_waits
from gql_server.conversations.runs.overtaking import overtake_staff_approvals
from gql_server.conversations.runs.send_targets import Send, SendTarget
from gql_server.conversations.runs.state import unfinished_runs
from gql_server.conversations.sessions.addressing import (
    is_out_of_reach,
)
from gql_server.conversations.sessions.attachments import check_file_count
from gql_server.conversations.sessions.change import SessionChange
from gql_server.conversations.sessions.inputs import check_content, check_label, check_size, checked_metadata
from gql_server.conversations.sessions.rows import Message
from gql_server.conversations.sessions.screening import Screen
from gql_server.conversations.sessions.tree import require_in_tree

_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def check_input(backend: Backend, send: Send) -> None:
    """Counts a send against its sender's rate and checks its form, before it costs a connection."""
    if send.scope.is_staff:
        raise Forbidden("Staff can't write as a customer. Reply with appendMessage.")
    backend.enqueue_rates.count(send.authority)
    limits, new = backend.config.limits, send.new
    check_size(limits, new.content, "content")
    check_file_count(limits, new.file_ids)
    if not (new.file_ids or new.replaces_id):
        check_content(limits, new.content)
    check_label(new.channel, "channel")
    check_label(new.sender, "sender")
    checked_metadata(limits, new.metadata)
    checked_metadata(limits, new.context, "context")
    checked_metadata(limits, new.model_context, "modelContext")
    check_size(limits, new.client_tools, "clientTools")
    names = [tool.name for tool in new.client_tools or ()]
    if len(set(names)) < len(names) or not all(map(_TOOL_NAME.fullmatch, names)):
        raise BadInput("Each client tool needs its own name of 1 to 64 letters, digits, _ or -.", field="clientTools")
    if not all(isinstance(tool.parameters, dict | None) for tool in new.client_tools or ()):
        raise BadInput("A client tool's parameters must be a JSON Schema object.", field="clientTools")


async def admit_send(send: Send, target: SendTarget) -> None:
    """Refuses a send, or makes way for it in its locked session. Every send comes here, in a group or alone."""
    new, change, replaced = send.new, target.change, target.replaced
    if send.trigger == "TOOL_RESULT":  # a result can't be sent again; its run still meets the budget
        return
    if change.session.test_kind == "DRAFT" and new.sender is not None:
        raise BadInput("A chat with drafts can't have a sender: a relay would deliver the reply.", field="sender")
    if replaced:
        _require_replaceable(replaced, new.session_id)
        if not target.file_ids:
            check_content(change.backend.config.limits, new.content)
    if send.trigger == "SCHEDULE":
        require_not_taken_over(change)
    if target.over_budget and not change.session.taken_over:
        raise target.over_budget
    if send.trigger == "MESSAGE":
        await overtake_staff_approvals(change)
    if new.if_busy == "INTERRUPT" and change.session.head_run_id:
        await abort_runs(change, await unfinished_runs(change))
    if replaced or new.if_busy == "REJECT":
        change.require_idle()
    require_queue_room(change)
    if send.trigger != "SCHEDULE" and not new.tool_results_follow:
        await end_client_tool_waits(change, keep_tools=new.if_busy == "STEER")


def screen_send(screen: Screen, send: Send, target: SendTarget) -> Send:
    """Gives the send as the guards of its agent let it pass."""
    new, change, guards = send.new, target.change, target.addressee.guards
    if not guards:
        return send
    content = screen.passed(change, guards, new.content, "content")
    if not target.file_ids:
        check_content(change.backend.config.limits, content)
    model_context = screen.passed(change, guards, new.model_context, "modelContext")
    state = screen.passed(change, guards, new.client_state, "state")
    return send._replace(new=replace(new, content=content, model_context=model_context, client_state=state))


def _require_replaceable(replaced: Message, session_id: str | None) -> None:
    if session_id not in (None, replaced.session_id):
        raise BadInput("replacesId is a message of another session than sessionId.", field="replacesId")
    if replaced.role != "USER":
        raise BadInput("Only a user message can be replaced. For a reply, use regenerateMessage.", field="replacesId")
    require_in_tree(replaced, "replacesId")


def require_queue_room(change: SessionChange) -> None:
    limit = change.backend.config.limits.queued_runs_per_session
    if change.session.waiting_runs >= limit:
        raise LimitExceeded(
            f"The session already has {limit} queued runs (limits.queued_runs_per_session). Wait, or cancel some."
        )


def require_not_taken_over(change: SessionChange) -> None:
    if change.session.taken_over:
        raise Conflict("Staff have taken this session over. No agent answers until they hand it back.")


async def require_budget(change: SessionChange) -> None:
    if refusal := await budget_refusal(change.tx, change.session.tenant_id, change.session.owner):
        raise refusal


async def require_agent_in_reach(change: SessionChange, scope: Scope, agent_id: str | None) -> None:
    """Refuses to run a private agent's turn again for a user, who may have edited its message since."""
    if agent_id and await is_out_of_reach(change.tx, scope, change.session, agent_id):
        raise Forbidden("Only an admin can have this private agent answer again.", field="id")
