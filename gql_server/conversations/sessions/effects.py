"""The record of the calls that acted in a session, which outlives their branch, their message and a fork.

It holds no text. Arguments and results are read from the calls' parts, and so go when those are deleted.
A call is recorded in every session of its family: the original and all its forks.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from gql_server.base.scope import Scope
from gql_server.base.values import new_id
from gql_server.catalog.audit.calls import record_calls
from gql_server.conversations.sessions.change import SessionChange
from gql_server.conversations.sessions.parts import PARTS, CallPart, CallStatus, CommandPart, Part, ToolCallPart
from gql_server.conversations.sessions.rows import SESSIONS, Session
from gql_server.conversations.sessions.summaries import NO_BOUND
from gql_server.storage.db.database import Reader, Record
from gql_server.storage.db.tables import Table

LISTED_EFFECTS = 100
_DELETED_RESULT = "This call was made earlier. Its arguments and result have since been deleted."


@dataclass(slots=True)
class Effect:
    """One place where a call that acted stands. A reply that keeps or reuses the call adds another."""

    tenant_id: str
    session_id: str
    id: str
    # The id of the row of the call that was really made.
    origin_id: str
    # These two recognise the call once its part is gone. The digest is a hash of the arguments.
    name: str
    digest: int
    # A user can give a client's tool any name and result, so its calls never stand for those of the server's tools.
    by_client: bool
    # None while it is in doubt whether the call took effect.
    outcome: CallStatus | None
    # Its part, which may be a subagent's, or in another session of the family.
    message_id: str
    part_id: str
    # The reply in the session's tree, and the step of it, that the call belongs to. None if it is not in that tree.
    reply_id: str | None
    step: int
    # None for a call from another session. If that was made after the fork, `turn` is this session's latest by then.
    run_id: str | None
    turn: int | None
    made_at: datetime


EFFECTS = Table("effects", Effect, key=("session_id", "tenant_id", "id"))


@dataclass(frozen=True, slots=True)
class PastCall:
    effect: Effect
    # A stand-in without arguments, if the call's message was deleted.
    part: ToolCallPart | CommandPart
    agent_id: str | None
    # Whether the transcript shows it.
    is_shown: bool


@dataclass(frozen=True, slots=True)
class Viewpoint:
    """A run, as far as it decides which calls are in its transcript."""

    tenant_id: str
    session_id: str
    # While this reply is still selected, it and all after it count as left.
    regenerates_id: str | None
    turn: int


# A subagent that did not complete has told its caller nothing of what it, or one below it, did.
_CUT_OFF = """cut_off (id) AS (
    SELECT id FROM runs WHERE tenant_id = $1 AND session_id = $2 AND parent_id IS NOT NULL
        AND status IN ('FAILED', 'ABORTED')
    UNION SELECT runs.id FROM cut_off JOIN runs ON tenant_id = $1 AND parent_id = cut_off.id
)"""
_IS_CUT_OFF = "(effects.run_id IN (SELECT id FROM cut_off)) IS TRUE"

_IS_SHOWN = f"""NOT {_IS_CUT_OFF} AND (
    SELECT selected AND NOT deleted AND state <> 'INVALID' AND sequence < coalesce(
        (SELECT sequence FROM messages WHERE tenant_id = $1 AND id = $3 AND selected), {NO_BOUND}
    ) FROM messages WHERE tenant_id = $1 AND id = effects.reply_id
) IS TRUE"""


def _past_calls(among: str, having: str, limit: str) -> str:
    """Gives SQL for one record for each call, the latest first. `count` is of all, whatever the limit."""
    return f"""
    WITH RECURSIVE {_CUT_OFF}, calls AS (
        SELECT array_agg(id ORDER BY id <> origin_id, id) AS ids, min(made_at) AS made_at, origin_id,
            bool_or(is_shown) AS is_shown, count(*) OVER () AS count
        FROM (
            SELECT *, {_IS_SHOWN} AS is_shown FROM effects WHERE tenant_id = $1 AND session_id = $2 AND {among}
        ) effects GROUP BY origin_id HAVING {having} ORDER BY made_at DESC, origin_id DESC LIMIT {limit}
    )
    SELECT found.*, is_shown, count FROM calls, LATERAL (
        SELECT {EFFECTS.columns}, to_jsonb(parts) AS part, messages.agent_id
        FROM unnest(ids) WITH ORDINALITY wanted (id, place)
        JOIN effects ON effects.tenant_id = $1 AND effects.session_id = $2 AND effects.id = wanted.id
        LEFT JOIN parts ON parts.tenant_id = $1 AND parts.message_id = effects.message_id AND parts.id = part_id
        LEFT JOIN messages ON messages.tenant_id = $1 AND messages.id = effects.message_id
        ORDER BY parts.id IS NULL, place LIMIT 1
    ) found WHERE part ->> 'status' IS DISTINCT FROM 'DENIED' ORDER BY calls.made_at DESC, calls.origin_id DESC"""


_LATEST = _past_calls("true", "true", "$4")
_LEFT = _past_calls("true", "NOT bool_or(is_shown)", "$4")

# The latest other turn that has completed a reply on this branch, unless a branch was left after that.
_ANSWERED_TURN = """(
    SELECT CASE WHEN messages.sequence > sessions.branched_at_sequence THEN runs.turn END
    FROM sessions, messages JOIN runs ON runs.tenant_id = $1 AND runs.id = messages.run_id
    WHERE sessions.tenant_id = $1 AND sessions.id = $2 AND messages.tenant_id = $1 AND messages.session_id = $2
        AND selected AND role = 'ASSISTANT' AND state = 'COMPLETE' AND runs.turn <> $4
    ORDER BY messages.sequence DESC LIMIT 1
)"""

# A call that was left stands until a turn has been answered in its place. One that this turn has kept or reused, or
# whose outcome is in doubt, stands for the rest of this turn.
_STANDING = _past_calls(
    "name = $5 AND digest = jsonb_hash_extended($6, 0) AND by_client = $7",
    f"""bool_or(turn = $4 AND (id <> origin_id OR outcome IS NULL))
    OR NOT bool_or(is_shown) AND ($3 IS NOT NULL OR ({_ANSWERED_TURN} > coalesce(max(turn), 0)) IS NOT TRUE)""",
    "ALL",
)


def _past_call(record: Record) -> PastCall:
    *columns, stored, agent_id, is_shown, _ = record
    effect = Effect(*columns)
    (part,) = PARTS.load([stored]) if stored else [_stand_in(effect)]
    assert isinstance(part, ToolCallPart | CommandPart)
    return PastCall(effect, part, agent_id, is_shown)


def _stand_in(effect: Effect) -> Part:
    part = ToolCallPart(effect.tenant_id, effect.message_id, 0, effect.part_id, call_id=effect.part_id)
    part.name, part.status, part.result = effect.name or "tool", effect.outcome or "ABORTED", _DELETED_RESULT
    part.started_at = part.finished_at = effect.made_at
    return part


# SKIP LOCKED passes over only a session that is being deleted.
_SHARE = """INSERT INTO effects (
    tenant_id, session_id, id, origin_id, name, digest, by_client, outcome, message_id, part_id, step, turn, made_at
)
SELECT $1, relative.id, made.id, origin_id, name, digest, by_client, outcome, message_id, part_id, step, last_turn,
    made_at
FROM effects made, (
    SELECT id, last_turn FROM sessions WHERE family_id = $4 AND tenant_id = $1 AND id <> $2 FOR KEY SHARE SKIP LOCKED
) relative
WHERE made.tenant_id = $1 AND made.session_id = $2 AND made.id = ANY ($3) AND made.id = origin_id
ON CONFLICT (session_id, tenant_id, id) DO UPDATE SET outcome = EXCLUDED.outcome, digest = EXCLUDED.digest"""


async def lock_family(change: SessionChange) -> bool:
    """Keeps the family's other sessions from recording a call. False if no other session shares this one's calls."""
    session = change.session
    if session.family_id is None or session.may_be_anybodys:
        return False
    await change.tx.lock("family", session.tenant_id, session.family_id)
    return True


async def record_effects(change: SessionChange, calls: Sequence[CallPart], *, settled: bool) -> None:
    """Records one message's stored calls: before they are made, and again as `settled` with their outcome."""
    await _store_effects(change, calls, settled=settled)
    if await lock_family(change):
        await change.tx.fetch(_SHARE, *change.key, [call.id for call in calls], change.session.family_id)
    await record_calls(change.tx, *change.key, change.session.owner, [call.id for call in calls])


async def _store_effects(change: SessionChange, calls: Sequence[CallPart], *, settled: bool) -> None:
    if not change.session.has_effects:
        change.session.has_effects = True
        change.tx.put(SESSIONS, change.session)
    ids = [call.id for call in calls]
    sql = "SELECT record_effects($1, $2, $3, $4)"
    await change.tx.fetch(sql, change.session.tenant_id, calls[0].message_id, ids, settled)


_IN_FAMILY = """tenant_id = $1 AND origin_id = $4
AND session_id = ANY ($2::uuid || ARRAY(SELECT id FROM sessions WHERE family_id = $3 AND tenant_id = $1))"""


async def forget_effect(change: SessionChange, call_id: str) -> None:
    """Deletes the record of a call that was recorded as started, and then was not made."""
    await lock_family(change)
    await change.tx.fetch(f"DELETE FROM effects WHERE {_IN_FAMILY}", *change.key, change.session.family_id, call_id)


async def settle_effect(change: SessionChange, call_id: str, outcome: CallStatus) -> None:
    """Records the outcome of a call that ended after its turn."""
    await lock_family(change)
    sql = f"UPDATE effects SET outcome = $5 WHERE {_IN_FAMILY}"
    await change.tx.fetch(sql, *change.key, change.session.family_id, call_id, outcome)


async def find_effects(db: Reader, session: Session) -> None:
    """Makes the record of an imported session from its stored calls."""
    session.has_effects = await db.fetchval("SELECT find_effects($1, $2)", session.tenant_id, session.id)
    session.branched_at_sequence = session.last_sequence


async def record_reuse(change: SessionChange, call: CallPart, past: PastCall) -> None:
    """Records that a stored call got the result of a past one, which the transcript thus shows again."""
    await _store_effects(change, [call], settled=past.effect.outcome is not None)
    sql = """UPDATE effects SET origin_id = $4, made_at = $5, by_client = $6
    WHERE tenant_id = $1 AND session_id = $2 AND id = $3"""
    await change.tx.fetch(sql, *change.key, call.id, past.effect.origin_id, past.effect.made_at, past.effect.by_client)


async def left_calls(db: Reader, run: Viewpoint, limit: int) -> tuple[list[PastCall], int]:
    """The latest calls that the run's transcript does not show, oldest first, and the number of all such."""
    records = await db.fetch(_LEFT, run.tenant_id, run.session_id, run.regenerates_id, limit)
    return [_past_call(record) for record in reversed(records)], records[0]["count"] if records else 0


async def standing_call(db: Reader, run: Viewpoint, call: ToolCallPart, *, by_client: bool) -> PastCall | None:
    """The call whose result answers an identical one of this run, which must then not be made."""
    records = await db.fetch(
        _STANDING, run.tenant_id, run.session_id, run.regenerates_id, run.turn, call.name, call.arguments, by_client
    )
    for past in map(_past_call, records):
        is_under_way = past.is_shown and past.part.is_open
        if past.part.arguments in (None, call.arguments) and not is_under_way:
            return past
    return None


async def effects_of_sessions(db: Reader, scope: Scope, session_ids: list[str]) -> dict[str, list[ToolCallPart]]:
    """The latest tool calls that acted in each session, oldest first."""
    found: dict[str, list[ToolCallPart]] = {}
    for id in session_ids:
        records = await db.fetch(_LATEST, scope.tenant, id, None, LISTED_EFFECTS) if scope.sees_workings else []
        found[id] = [past.part for past in map(_past_call, reversed(records)) if isinstance(past.part, ToolCallPart)]
    return found


async def last_step_that_acted(change: SessionChange, reply_id: str) -> int | None:
    if not change.session.has_effects:
        return None
    step: int | None = await change.tx.fetchval(
        """SELECT max(step) FROM effects WHERE tenant_id = $1 AND reply_id = $2 AND part_id NOT IN (
            SELECT id FROM parts WHERE tenant_id = $1 AND message_id = $2 AND status = 'DENIED'
        )""",
        change.session.tenant_id,
        reply_id,
    )
    return step


async def _stored_effects(change: SessionChange, reply_id: str | None) -> list[tuple[Effect, bool]]:
    """Reads the effects of one reply, or of the whole session, each with whether its subagent was cut off."""
    records = await change.tx.fetch(
        f"""WITH RECURSIVE {_CUT_OFF} SELECT {EFFECTS.columns}, {_IS_CUT_OFF} FROM effects
        WHERE tenant_id = $1 AND session_id = $2 AND ($3::uuid IS NULL OR reply_id = $3)""",
        *change.key,
        reply_id,
    )
    return [(Effect(*record[:-1]), record[-1]) for record in records]


def _in_copy(effect: Effect, reply_id: str, part_ids: Mapping[str, str]) -> Effect:
    """Points an effect at a copy of its reply. A subagent's part is not copied, so it keeps the original."""
    if effect.part_id not in part_ids:
        return replace(effect, reply_id=reply_id)
    return replace(effect, reply_id=reply_id, message_id=reply_id, part_id=part_ids[effect.part_id])


async def keep_effects(
    change: SessionChange, original_id: str, reply_id: str, part_ids: Mapping[str, str], turn: int
) -> None:
    """Copies a reply's effects to one that begins with copies of its parts. `part_ids` maps old ids to new."""
    for effect, is_cut_off in await _stored_effects(change, original_id):
        if not is_cut_off:
            change.tx.put(EFFECTS, replace(_in_copy(effect, reply_id, part_ids), id=new_id(), turn=turn))


async def inherit_effects(
    source: SessionChange, fork: SessionChange, message_ids: Mapping[str, str], part_ids: Mapping[str, str]
) -> None:
    """Adds a fork to its source's family, with all its effects. Those of messages that it lacks count as left."""
    family_id = source.session.family_id or source.session.id
    for member in (source, fork):
        member.session.family_id, member.session.has_effects = family_id, True
        member.tx.put(SESSIONS, member.session)
    await lock_family(source)
    for effect, is_cut_off in await _stored_effects(source, None):
        reply_id = None if is_cut_off else message_ids.get(effect.reply_id or "")
        inherited = _in_copy(effect, reply_id, part_ids) if reply_id else replace(effect, reply_id=None)
        fork.tx.put(EFFECTS, replace(inherited, session_id=fork.session.id, run_id=None, turn=None))
