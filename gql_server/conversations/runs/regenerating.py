"""Starts a turn that answers an old message again."""

from gql_server.base.errors import BadInput, Conflict
from gql_server.base.scope import Scope
from gql_server.base.values import new_id
from gql_server.catalog.files.references import keep_files
from gql_server.catalog.usage.budgets import announcing_refusal
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.admission import require_agent_in_reach, require_budget, require_not_taken_over
from gql_server.conversations.runs.callers import caller_of, note_claims, token_groups_of
from gql_server.conversations.runs.replies import begin_reply
from gql_server.conversations.runs.rows import Run
from gql_server.conversations.runs.state import get_run, join_queue
from gql_server.conversations.runs.turns import new_turn
from gql_server.conversations.sessions.addressing import (
    first_agent,
    first_in_reach,
)
from gql_server.conversations.sessions.attachments import file_ids_in
from gql_server.conversations.sessions.change import SessionChange, lock_message
from gql_server.conversations.sessions.effects import keep_effects, last_step_that_acted
from gql_server.conversations.sessions.forking import copies_of_parts
from gql_server.conversations.sessions.messages import parts_of, read_message
from gql_server.conversations.sessions.parts import FilePart, ToolCallPart, is_script
from gql_server.conversations.sessions.rows import Message
from gql_server.conversations.sessions.staff import protect_staff_replies_after, protect_staff_reply
from gql_server.conversations.sessions.tree import require_in_tree, switch_branch


async def regenerate_message(backend: Backend, scope: Scope, id: str) -> Run:
    """Queues a run that writes another reply beside this one.

    The new reply begins as a copy of the original, up to its last call that acted. If none did, the original stays
    selected until the new reply's first output, so a run that fails early hides nothing.
    """
    backend.enqueue_rates.count(scope)
    async with announcing_refusal(backend.db, backend.config), backend.db.transaction() as tx:
        change, original = await lock_message(backend, tx, scope, id)
        if original.role != "ASSISTANT":
            raise BadInput("Only a reply can be regenerated. To resend a message, use replacesId.", field="id")
        require_in_tree(original)
        protect_staff_reply(scope, original)
        require_not_taken_over(change)
        change.require_idle()
        await require_budget(change)
        if original.parent_id is None:
            raise Conflict("Nothing comes before this reply, so there is nothing to answer again.", field="id")
        if not original.selected:
            await switch_branch(change, original.id, with_continuation=True, asked_by=scope)
        await protect_staff_replies_after(change, scope, original.sequence or 0)

        earlier = await get_run(change, original.run_id)
        was_handed_off = bool(earlier and earlier.handoff_text)
        if not was_handed_off:
            await require_agent_in_reach(change, scope, original.agent_id)
        agent_ids = [original.agent_id] if original.agent_id else []
        # A teammate was chosen by the agent that handed off to it, and may be private.
        addressee = await first_in_reach(tx, Scope.admin(scope.tenant), None, agent_ids) if was_handed_off else None
        addressee = addressee or await first_agent(tx, scope, change.session, agent_ids + change.session.agent_ids)
        run = new_turn(change, addressee, "REGENERATION")
        run.regenerates_id = original.id
        prompt = await read_message(tx, scope.tenant, original.in_reply_to_id)
        run.prompt_id = prompt.id if prompt and prompt.role == "USER" else None
        if earlier:
            run.team_id, run.handoff_text, run.client_tools = (
                earlier.team_id,
                earlier.handoff_text,
                earlier.client_tools,
            )
            caller = await caller_of(tx, change.session, earlier)
            # A context is erased with the message that a run answers, so only such a run may hold a copy.
            run.claims, run.context = caller.claims or None, caller.untrusted_context if run.prompt_id else None
            run.token_groups = await token_groups_of(tx, earlier) or None
        note_claims(run, scope)
        if (step := await last_step_that_acted(change, original.id)) is not None:
            await _begin_with_copy(change, run, original, step)
        await join_queue(change, run, prompt)
    return run


async def _begin_with_copy(change: SessionChange, run: Run, original: Message, last_step: int) -> None:
    """Gives the run a reply that holds the original's steps up to that one, as if it had taken them itself."""
    kept = [part for part in await parts_of(change.tx, original) if part.step <= last_step and not is_script(part)]
    reply = await begin_reply(change, run, new_id(), None)
    copies = copies_of_parts(kept, reply.id)
    for copy in copies.values():  # the report of a call that has ended is left behind, so its result stands in place
        if isinstance(copy, FilePart) or (isinstance(copy, ToolCallPart) and copy.status != "PENDING"):
            copy.pending_id = None
    reply.parts, run.steps = list(copies.values()), last_step + 1
    reply.hides_handoffs = original.hides_handoffs
    change.put_message(reply, reply.parts)
    if file_ids := file_ids_in(reply.parts):
        await keep_files(change.tx, Scope.admin(run.tenant_id), reply.id, file_ids)
    await keep_effects(change, original.id, reply.id, {id: part.id for id, part in copies.items()}, run.turn)
