"""Stored summaries. Each is keyed by the last message that it covers, so it is right on every branch through that."""

from dataclasses import dataclass, replace

from gql_server.base.scope import Scope
from gql_server.catalog.usage.calls import forget_copied_messages
from gql_server.conversations.sessions.change import SessionChange
from gql_server.conversations.sessions.rows import SESSIONS
from gql_server.storage.db.database import Reader
from gql_server.storage.db.tables import Table

NO_BOUND = 2**31 - 1


@dataclass(frozen=True, slots=True)
class Summary:
    tenant_id: str
    session_id: str
    # The last message that it covers.
    message_id: str
    sequence: int
    # The messages were left out and not summarised, so `text` is empty.
    dropped: bool
    message_count: int
    text: str


SUMMARIES = Table("summaries", Summary, key=("session_id", "tenant_id", "dropped", "sequence"))


def latest_summary_sql(session: str, condition: str) -> str:
    """A query for the latest on the selected branch that meets the condition. $1 is the tenant."""
    return f"""SELECT {SUMMARIES.columns} FROM summaries WHERE tenant_id = $1 AND session_id = {session} AND {condition}
    AND (SELECT selected FROM messages WHERE tenant_id = $1 AND id = message_id) ORDER BY sequence DESC LIMIT 1"""


async def summaries_by_session(db: Reader, scope: Scope, session_ids: list[str]) -> dict[str, Summary]:
    """For sessions that the caller has been given."""
    sql = f"""SELECT {SUMMARIES.columns} FROM unnest($2::uuid[]) wanted (id),
    LATERAL ({latest_summary_sql("wanted.id", "NOT dropped")}) summaries"""
    return {summary.session_id: summary for summary in SUMMARIES.load(await db.fetch(sql, scope.tenant, session_ids))}


def put_summary(change: SessionChange, summary: Summary) -> None:
    change.session.has_summaries = True
    change.tx.put(SUMMARIES, summary)
    change.announce_session()


async def forget_summaries(change: SessionChange, since_sequence: int | None) -> None:
    """Call it when a message's text changes or goes. The next prompt summarises again from the one before."""
    if since_sequence is None:  # the message never joined the tree
        return
    await forget_copied_messages(change.tx, *change.key)
    change.session.edit_count += 1
    change.tx.put(SESSIONS, change.session)
    if change.session.has_summaries:
        sql = "DELETE FROM summaries WHERE tenant_id = $1 AND session_id = $2 AND sequence >= $3 RETURNING true"
        if await change.tx.fetch(sql, *change.key, since_sequence):
            change.announce_session()


async def copy_summaries(source: SessionChange, fork: SessionChange, copies: dict[str, tuple[str, int]]) -> None:
    """`copies` has the id and sequence number of each message of the fork, by its original's id."""
    if not source.session.has_summaries:
        return
    sql = f"SELECT {SUMMARIES.columns} FROM summaries WHERE tenant_id = $1 AND session_id = $2"
    for summary in SUMMARIES.load(await fork.tx.fetch(sql, *source.key)):
        if summary.message_id in copies:
            id, sequence = copies[summary.message_id]
            put_summary(fork, replace(summary, session_id=fork.session.id, message_id=id, sequence=sequence))
