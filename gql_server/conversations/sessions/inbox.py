"""The staff's inbox: which sessions wait for a person, and who looks after each."""

from gql_server.base.errors import Conflict
from gql_server.base.scope import Scope
from gql_server.catalog.auth.keys import check_name
from gql_server.conversations.backend import Backend
from gql_server.conversations.sessions.change import change_session
from gql_server.conversations.sessions.outcomes import note_staff_request
from gql_server.conversations.sessions.rows import Message, Session


async def ask_for_staff(backend: Backend, tenant: str, session_id: str, run_id: str) -> None:
    """Puts the session in the inbox. One that is there already keeps its place, and alerts nobody again."""
    async with change_session(backend, Scope.admin(tenant), session_id) as change:
        if not change.session.needs_staff:
            change.session.needs_staff_since, change.session.staff_involved = change.now, True
            change.notify_webhooks("session.needs_staff", run_id=run_id)
            await note_staff_request(change.tx, change.session, run_id)


def note_reply(session: Session, message: Message) -> None:
    """Ends the session's wait for a person, if this is a finished reply from staff."""
    if message.from_staff and message.state == "COMPLETE":
        session.needs_staff_since, session.staff_involved = None, True


def require_unclaimed(session: Session, *known: str | None) -> None:
    """Refuses a session that is assigned to anyone but these."""
    if session.assignee not in (None, *known):
        raise Conflict(
            f"{session.assignee} looks after this session. To take it, name them as assignSession's `replacing`.",
            field="id",
        )


def assign(session: Session, scope: Scope, assignee: str | None, replacing: str | None = None) -> None:
    """Sets the assignee. Hold the session's lock, so that of two who claim it at once, one is told of the other."""
    if assignee is not None:
        require_unclaimed(session, scope.author, assignee, replacing)
    session.assignee = assignee


async def assign_session(
    backend: Backend, scope: Scope, id: str, assignee: str | None, replacing: str | None
) -> Session:
    if assignee is not None:
        check_name(assignee, "assignee")
    async with change_session(backend, scope, id) as change:
        assign(change.session, scope, assignee, replacing)
    return change.session
