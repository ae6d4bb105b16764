"""Lets staff take a session over from its agents, and hand it back."""

from gql_server.base.scope import Scope
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.ending import abort_runs, end_run
from gql_server.conversations.runs.state import place_prompt, unfinished_runs
from gql_server.conversations.sessions.change import change_session
from gql_server.conversations.sessions.rows import Session


async def take_over_session(backend: Backend, scope: Scope, id: str) -> Session:
    """Aborts the agents' work. Messages that were queued join the transcript, for staff to answer."""
    async with change_session(backend, scope, id) as change:
        if not change.session.taken_over:
            change.session.taken_over = True
            runs = await unfinished_runs(change)
            for run in runs:
                if not run.is_head and await place_prompt(change, run):
                    await end_run(change, run, "COMPLETED")
            await abort_runs(change, runs)
            change.notify_webhooks("session.taken_over")
    return change.session


async def hand_back_session(backend: Backend, scope: Scope, id: str) -> Session:
    """Starts no run: an agent answers the next message."""
    async with change_session(backend, scope, id) as change:
        change.session.taken_over = False
    return change.session
