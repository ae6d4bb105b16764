"""Notes what happens in a session, for its agents' reports and rollouts. The rows join the change's own statement.

A session counts once for each agent that works in it, under the version and the day of that agent's first run there.
"""

from datetime import datetime
from typing import Any, NamedTuple

from gql_server.base.values import new_id
from gql_server.catalog.reports.rows import OUTCOMES, TROUBLE_CHANNEL, Increment, recipient_digest
from gql_server.conversations.sessions.rows import Message, Rating, Session
from gql_server.storage.db.database import Transaction


class Work(NamedTuple):
    """A run, as far as reports know it."""

    agent_id: str
    version: int
    queued_at: datetime


def first_work(session: Session, agent_id: str) -> Work | None:
    """The run under which the session is counted for this agent, if it is counted."""
    entry = (session.counted_under or {}).get(agent_id)
    return Work(agent_id, entry["version"], datetime.fromisoformat(entry["at"])) if entry else None


def _note(tx: Transaction, session: Session, work: Work, **counts: Any) -> None:
    if session.test_kind is None:
        digest = recipient_digest(session.recipient.name)
        tx.put(OUTCOMES, outcome := Increment(session.tenant_id, new_id(), *work, session.id, digest, **counts))
        if max(outcome.failed_runs, outcome.rated_down, outcome.staff_requests) > 0:
            tx.signal(TROUBLE_CHANNEL)


def _note_work(tx: Transaction, session: Session, work: Work, **counts: int) -> None:
    if work.agent_id not in (counted := session.counted_under or {}):
        entry = {"version": work.version, "at": work.queued_at.isoformat(), "with_staff": False}
        session.counted_under, counts["sessions"] = counted | {work.agent_id: entry}, 1
    if any(counts.values()):
        _note(tx, session, work, **counts)


def note_run_end(tx: Transaction, session: Session, work: Work, status: str) -> None:
    _note_work(tx, session, work, completed_runs=int(status == "COMPLETED"), failed_runs=int(status == "FAILED"))


async def note_staff_request(tx: Transaction, session: Session, run_id: str) -> None:
    if work := await _work_of(tx, session, run_id):
        _note_work(tx, session, work, staff_requests=1)


def note_staff_involved(tx: Transaction, session: Session) -> None:
    """Counts a session as one in which staff are involved. It is safe to repeat."""
    for agent_id, entry in (session.counted_under or {}).items():
        if not entry["with_staff"] and (work := first_work(session, agent_id)):
            entry["with_staff"] = True
            _note(tx, session, work, sessions_with_staff=1)


async def note_rating(tx: Transaction, session: Session, reply: Message, rating: Rating | None) -> None:
    """Counts the owner's new rating, before the old is replaced. A reply whose run was not counted is left out."""
    if rating == reply.rating or not (work := await _work_of(tx, session, reply.run_id)):
        return
    if (first := first_work(session, work.agent_id)) and work.queued_at >= first.queued_at:
        up, down = ((rating == thumb) - (reply.rating == thumb) for thumb in ("UP", "DOWN"))
        _note(tx, session, work, rated_up=up, rated_down=down)


async def _work_of(tx: Transaction, session: Session, run_id: str | None) -> Work | None:
    sql = "SELECT agent_id, agent_version, created_at FROM runs WHERE tenant_id = $1 AND id = $2"
    records = await tx.fetch(sql, session.tenant_id, run_id)
    return Work(*records[0]) if records and all(records[0]) else None
