"""A turn as it stands now: its runs, their replies, and what it waits for. The chat routes follow one at a time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import takewhile

from gql_server.base.errors import NotFound
from gql_server.base.scope import Scope
from gql_server.catalog.usage.totals import totals_of
from gql_server.conversations.runs.listing import chain_of, chain_runs, child_runs, pending_interrupts
from gql_server.conversations.runs.rows import RUNS, Interrupt, Run
from gql_server.conversations.sessions.listing import messages_by_id
from gql_server.conversations.sessions.messages import load_parts, read_streaming_from
from gql_server.conversations.sessions.parts import CallPart, Part, joined_text, subrun_of
from gql_server.conversations.sessions.rows import Message, Session
from gql_server.conversations.sessions.store import read_session
from gql_server.conversations.sessions.visibility import shown_interrupt, shown_messages, shown_run
from gql_server.storage.db.database import Reader


@dataclass(frozen=True, slots=True)
class TurnState:
    # Read first, so everything else is at least as new as its last event.
    session: Session
    # The run that began the turn, then its hand-offs.
    chain: list[Run]
    # Those and their subagents, by id.
    runs: dict[str, Run]
    replies: dict[str, Message]
    # All of the session's pending interrupts. They are another turn's while this one is queued.
    pending: list[Interrupt]
    # Input and output. They are read only once the turn has ended or waits for an answer.
    tokens: tuple[int, int]

    @property
    def id(self) -> str:
        return self.chain[0].id

    @property
    def has_ended(self) -> bool:
        return all(run.finished_at for run in self.chain)

    @property
    def failed_run(self) -> Run | None:
        return next((run for run in self.chain if run.status == "FAILED"), None)

    @property
    def was_aborted(self) -> bool:
        return any(run.status == "ABORTED" for run in self.chain)

    @property
    def was_cut_by_length(self) -> bool:
        return any(reply.finish_reason == "LENGTH" for reply in self.replies_of(self.chain[-1]))

    @property
    def went_to_staff(self) -> bool:
        """Whether no agent answered, because staff have taken the session over."""
        return self.session.taken_over and self.has_ended and not self.chain[0].started_at

    @property
    def questions(self) -> list[Interrupt]:
        """What the session's owner must answer, once the turn waits for nothing else. Staff answer first."""
        own = [interrupt for interrupt in self.pending if interrupt.run_id in self.runs]
        is_working = any(
            run.status != "INTERRUPTED" and (run.ready_at or run.lease_expires_at) for run in self.runs.values()
        )
        return [] if is_working or any(interrupt.for_staff for interrupt in own) else own

    @property
    def is_blocked(self) -> bool:
        """Whether an earlier turn waits for the session's owner."""
        is_queued = not self.has_ended and self.session.head_run_id not in self.runs
        return is_queued and any(not (asked.for_staff or asked.run_id in self.runs) for asked in self.pending)

    def replies_of(self, run: Run) -> list[Message]:
        """Gives the run's replies. A run that was steered has several."""
        return [self.replies[id] for id in _message_ids(run) if id in self.replies]

    def parts_of(self, *runs: Run) -> list[Part]:
        return [part for run in runs for reply in self.replies_of(run) for part in reply.parts or ()]


def _message_ids(run: Run) -> list[str]:
    return [*run.earlier_message_ids, run.reply_id] if run.reply_id else run.earlier_message_ids


def _settled_parts(reply: Message) -> list[Part]:
    """The first parts of a streaming reply, up to its last step or its first open call. Only a withdrawal ends them."""
    parts = reply.parts or []
    return list(
        takewhile(lambda part: part.step < parts[-1].step and not (isinstance(part, CallPart) and part.is_open), parts)
    )


async def _caught_up(db: Reader, scope: Scope, known: Message) -> Message | None:
    """The reply as it stands, without reading its settled parts again. None if it must be read whole."""
    if known.state == "COMPLETE":
        return known
    if known.state != "STREAMING" or not (settled := _settled_parts(known)):
        return None
    # A withdrawal takes parts from the end, so while the last settled one is there, all are.
    rest = await read_streaming_from(db, scope.tenant, known.id, settled[-1].position)
    if not (rest and rest.parts and rest.parts[0].id == settled[-1].id):
        return None
    [shown] = shown_messages(scope, [rest])
    parts = [*settled[:-1], *(shown.parts or ())]
    return replace(shown, parts=parts, content=joined_text(parts))


async def _read_replies(db: Reader, scope: Scope, ids: list[str], known: Mapping[str, Message]) -> list[Message]:
    replies = {id: reply for id in ids if id in known and (reply := await _caught_up(db, scope, known[id]))}
    others = [id for id in ids if id not in replies]
    messages = (await messages_by_id(db, scope, others)).values() if others else ()
    found = [message for message in messages if message.role == "ASSISTANT"]
    await load_parts(db, found)
    return [*replies.values(), *shown_messages(scope, found)]


async def read_turn(db: Reader, scope: Scope, run: Run, earlier: TurnState | None = None) -> TurnState:
    """The turn that this top-level run belongs to, as the caller is shown it.

    Runs are read before replies, so an ended run's text is whole. What is settled in an `earlier` reading by the same
    caller is not read again, so that following a long reply costs no more than its length.
    """
    session = await read_session(db, scope, run.session_id)
    chain = (await chain_runs(db, scope, [chain_of(run)]))[chain_of(run)]
    if not session or not chain:
        raise NotFound("session")
    runs: dict[str, Run] = {}
    replies: dict[str, Message] = {}
    pending = (await pending_interrupts(db, scope, [session.id]))[session.id] if session.status == "INTERRUPTED" else []
    level = chain
    while level:
        runs |= {run.id: shown_run(scope, run) for run in level}
        ids = [id for run in level for id in _message_ids(run)]
        found = await _read_replies(db, scope, ids, earlier.replies if earlier else {})
        replies |= {reply.id: reply for reply in found}
        parents = [reply.run_id for reply in found if reply.run_id and any(map(subrun_of, reply.parts or ()))]
        # A subagent whose reply is hidden may have one of its own, which asks the owner something.
        parents += [run.id for run in level if run.parent_id and run.reply_id and run.reply_id not in replies]
        children = (await child_runs(db, scope, parents)).values() if parents else ()
        level = [child for siblings in children for child in siblings]
    pending = [shown_interrupt(scope, asked) for asked in pending if not asked.overtaken]
    is_at_rest = pending or all(run.finished_at for run in chain)
    totals = (await totals_of(db, scope, [(session.id, id) for id in runs])).values() if is_at_rest else ()
    tokens = sum(total.input_tokens for total in totals), sum(total.output_tokens for total in totals)
    return TurnState(session, [runs[run.id] for run in chain], runs, replies, pending, tokens)


async def current_run(db: Reader, session: Session) -> Run | None:
    """The top-level run that is at work, or else the latest on the selected branch."""
    condition = """tenant_id = $1 AND session_id = $2 AND parent_id IS NULL
        AND (id = $3 OR $3 IS NULL AND NOT dropped) ORDER BY turn DESC, hop DESC LIMIT 1"""
    return await RUNS.read_one(db, condition, session.tenant_id, session.id, session.head_run_id)


async def run_answering(db: Reader, message: Message) -> Run | None:
    """The latest run that answers this user message. Each regeneration adds one."""
    condition = """tenant_id = $1 AND session_id = $2 AND prompt_id = $3
        AND kind = 'TURN' AND NOT dropped ORDER BY turn DESC LIMIT 1"""
    return await RUNS.read_one(db, condition, message.tenant_id, message.session_id, message.id)
