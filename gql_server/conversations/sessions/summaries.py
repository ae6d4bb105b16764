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


@dataclass(frozen=True, slots=True)
class SummaryPiece:
    """The summary of a stretch of passages, from which a `Summary` is made."""

    tenant_id: str
    session_id: str
    # Of all its passages, and of the first.
    digest: str
    first_digest: str
    passage_count: int
    first_sequence: int
    last_sequence: int
    text: str


PIECES = Table("summary_pieces", SummaryPiece, key=("session_id", "tenant_id", "digest"))


def latest_summary_sql(session: str, condition: str) -> str:
    """A query for the latest on the selected branch that meets the condition. $1 is the tenant."""
    return f"""SELECT {SUMMARIES.columns} FROM summaries WHERE tenant_id = $1 AND session_id = {session} AND {condition}
    AND (SELECT selected FROM messages WHERE tenant_id = $1 AND id = message_id) ORDER BY sequence DESC LIMIT 1"""


async def summaries_by_session(db: Reader, scope: Scope, session_ids: list[str]) -> dict[str, Summary]:
    """Reads each session's latest summary. The caller must have been given these sessions."""
    sql = f"""SELECT {SUMMARIES.columns} FROM unnest($2::uuid[]) wanted (id),
    LATERAL ({latest_summary_sql("wanted.id", "NOT dropped")}) summaries"""
    return {summary.session_id: summary for summary in SUMMARIES.load(await db.fetch(sql, scope.tenant, session_ids))}


def put_summary(change: SessionChange, summary: Summary) -> None:
    change.session.has_summaries = True
    change.tx.put(SUMMARIES, summary)
    change.announce_session()


async def read_pieces(db: Reader, tenant: str, session_id: str) -> list[SummaryPiece]:
    return await PIECES.read(db, "tenant_id = $1 AND session_id = $2", tenant, session_id)


def put_piece(change: SessionChange, piece: SummaryPiece) -> None:
    change.session.has_summaries = True
    change.tx.put(SESSIONS, change.session)
    change.tx.put(PIECES, piece)


async def delete_pieces(change: SessionChange, since_sequence: int, through_sequence: int) -> None:
    """Deletes those that tell of a message in this range."""
    await change.tx.fetch(
        """DELETE FROM summary_pieces
        WHERE tenant_id = $1 AND session_id = $2 AND last_sequence >= $3 AND first_sequence <= $4""",
        *change.key,
        since_sequence,
        through_sequence,
    )


async def pause_summaries(change: SessionChange, model: str) -> None:
    await change.tx.fetch(
        """INSERT INTO summary_pauses (tenant_id, session_id, model, ends_at)
        VALUES ($1, $2, $3, now() + interval '1 hour')
        ON CONFLICT (session_id, tenant_id, model) DO UPDATE SET ends_at = excluded.ends_at""",
        *change.key,
        model,
    )


async def is_paused(db: Reader, tenant: str, session_id: str, model: str) -> bool:
    sql = "SELECT FROM summary_pauses WHERE tenant_id = $1 AND session_id = $2 AND model = $3 AND ends_at > now()"
    return bool(await db.fetch(sql, tenant, session_id, model))


async def forget_summaries(change: SessionChange, since_sequence: int | None, through_sequence: int = NO_BOUND) -> None:
    """Deletes all that summarises a message in this range. Call it when a message's text changes or goes."""
    if since_sequence is None:  # the message never joined the tree
        return
    await forget_copied_messages(change.tx, *change.key)
    # A replayed reply may repeat any message of its session.
    await change.tx.fetch("DELETE FROM experiment_results WHERE tenant_id = $1 AND session_id = $2", *change.key)
    change.session.edit_count += 1
    change.tx.put(SESSIONS, change.session)
    if change.session.has_summaries:
        await delete_pieces(change, since_sequence, through_sequence)
        sql = "DELETE FROM summaries WHERE tenant_id = $1 AND session_id = $2 AND sequence >= $3 RETURNING true"
        if await change.tx.fetch(sql, *change.key, since_sequence):
            change.announce_session()


async def copy_summaries(source: SessionChange, fork: SessionChange, copies: dict[str, tuple[str, int]]) -> None:
    """Copies summaries to a fork. `copies` has each new message's id and sequence, by its original's id."""
    if not source.session.has_summaries:
        return
    for summary in await SUMMARIES.read(fork.tx, "tenant_id = $1 AND session_id = $2", *source.key):
        if summary.message_id in copies:
            id, sequence = copies[summary.message_id]
            tenant, session_id = fork.key
            put_summary(
                fork, replace(summary, tenant_id=tenant, session_id=session_id, message_id=id, sequence=sequence)
            )
