"""Lets staff take a session over from its agents, and hand it back."""

from gql_server.base.scope import Scope
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.ending import abort_runs, end_run
from gql_server.conversations.runs.overtaking import overtake_staff_approvals
from gql_server.conversations.runs.state import place_prompt, unfinished_runs
from gql_server.conversations.sessions.change import change_session
from gql_server.conversations.sessions.inbox import assign, require_unclaimed
from gql_server.conversations.sessions.rows import Session


async def take_over_session(backend: Backend, scope: Scope, id: str) -> Session:
    """Aborts the agents' runs, but not pending calls. Queued messages join the transcript, for staff to answer.

    Staff also claim the session by it.
    """
    async with change_session(backend, scope, id) as change:
        if scope.is_staff:
            assign(change.session, scope, scope.subject)
        if not change.session.taken_over:
            change.session.taken_over = change.session.staff_involved = True
            await overtake_staff_approvals(change, within_limit=False)
            runs = await unfinished_runs(change)
            for run in runs:
                if not run.is_head and await place_prompt(change, run):
                    await end_run(change, run, "COMPLETED")
            await abort_runs(change, runs)
            change.notify_webhooks("session.taken_over")
    return change.session


async def hand_back_session(backend: Backend, scope: Scope, id: str) -> Session:
    """Starts no run: an agent answers the next message. The session leaves the inbox."""
    async with change_session(backend, scope, id) as change:
        if scope.is_staff:
            require_unclaimed(change.session, scope.subject)
        change.session.taken_over = False
        change.session.needs_staff_since = change.session.assignee = None
    return change.session
