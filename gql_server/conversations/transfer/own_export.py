"""Writes a session in the product's own format."""

import base64
from collections.abc import AsyncIterator
from typing import assert_never

from gql_server.catalog.agents.listing import authors_by_id, teams_by_id
from gql_server.catalog.files.rows import File
from gql_server.conversations.runs.rows import Run
from gql_server.conversations.sessions.parts import (
    CallPart,
    CommandPart,
    FilePart,
    Part,
    ReasoningPart,
    SubagentPart,
    TextPart,
    ToolCallPart,
    subrun_of,
)
from gql_server.conversations.sessions.ratings import Feedback, owner_feedback, staff_feedback
from gql_server.conversations.sessions.rows import Message
from gql_server.conversations.transfer.records import (
    VERSION,
    AgentRecord,
    EndRecord,
    ErrorRecord,
    FeedbackRecord,
    FileRecord,
    InterruptRecord,
    MessageRecord,
    PartRecord,
    Record,
    RunRecord,
    SessionRecord,
    TeamRecord,
    UsageRecord,
)
from gql_server.conversations.transfer.snapshot import Snapshot


async def session_lines(snapshot: Snapshot) -> AsyncIterator[bytes]:
    recorder = _Records(snapshot)
    yield _line(await recorder.session())
    files = await snapshot.files()
    for file in files:
        async for piece in _file_line(file, snapshot.store.chunks(file)):
            yield piece
    count = len(files)
    async for record in recorder.contents():
        count += 1
        yield _line(record)
    yield _line(EndRecord(records=count))


def _line(record: Record) -> bytes:
    return record.model_dump_json(exclude_none=True).encode() + b"\n"


async def _file_line(file: File, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """In pieces, each of a multiple of three bytes, which base64 encodes without padding."""
    yield _line(FileRecord(id=file.id, name=file.name, media_type=file.media_type)).removesuffix(b'"}\n')
    rest = b""
    async for chunk in chunks:
        rest += chunk
        whole = len(rest) - len(rest) % 3
        yield base64.b64encode(rest[:whole])
        rest = rest[whole:]
    yield base64.b64encode(rest) + b'"}\n'


def _feedback(feedback: Feedback | None) -> FeedbackRecord | None:
    return FeedbackRecord(**feedback._asdict()) if feedback else None


class _Records:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._agents: dict[str, AgentRecord | None] = {}
        self._teams: dict[str, TeamRecord | None] = {}

    async def session(self) -> SessionRecord:
        session, is_admin = self._snapshot.session, self._snapshot.scope.is_admin
        for_staff = self._snapshot.scope.serves_customers
        return SessionRecord(
            version=VERSION,
            id=session.id,
            owner=session.owner,
            title=session.title,
            goal=session.goal,
            status=session.status,
            agents=[agent for id in session.agent_ids if (agent := await self._agent(id))],
            accessible_paths=session.accessible_paths,
            metadata=session.metadata,
            team=await self._team(session.team_id),
            taken_over=session.taken_over or None,
            needs_staff_since=session.needs_staff_since,
            assignee=session.assignee if for_staff else None,
            staff_involved=(for_staff and session.staff_involved) or None,
            archived=session.archived or None,
            state=session.shared_state or None,
            instructions=session.instructions if is_admin else None,
            private_metadata=session.private_metadata if for_staff else None,
            granted_agent_ids=session.granted_agent_ids if is_admin and session.granted_agent_ids else None,
            groups=session.groups if is_admin and session.groups else None,
            memory_key=session.memory_key,
            forked_from_id=session.forked_from_id,
            continued_by_sender=session.sender_key is not None,
            usage=await self._usage(None) or UsageRecord(),
            created_at=session.created_at,
            updated_at=session.updated_at,
            active_at=session.active_at,
        )

    async def contents(self) -> AsyncIterator[Record]:
        async for run in self._snapshot.runs():
            yield await self._run(run)
        async for message in self._snapshot.messages():
            yield await self._message(message)
        async for interrupt in self._snapshot.interrupts():
            yield InterruptRecord.of(interrupt, for_staff=interrupt.for_staff or None)

    async def _usage(self, run_id: str | None) -> UsageRecord | None:
        total = await self._snapshot.totals(run_id)
        record = UsageRecord(input_tokens=total.input_tokens, output_tokens=total.output_tokens)
        return record if total.is_reported else None

    async def _run(self, run: Run) -> RunRecord:
        return RunRecord.of(
            run,
            agent=await self._agent(run.agent_id),
            agent_version=max(run.agent_version or 0, 0) or None,  # a draft has no number outside this database
            team=await self._team(run.team_id),
            task_shown=run.task_shown or None,
            hides_handoffs=run.hides_handoffs or None,
            earlier_message_ids=run.earlier_message_ids or None,
            error=ErrorRecord(code=run.error_code, message=run.error_message or "") if run.error_code else None,
            usage=await self._usage(run.id),
        )

    async def _message(self, message: Message) -> MessageRecord:
        return MessageRecord.of(
            message,
            agent=await self._agent(message.agent_id),
            parts=[
                self._part(part)
                for part in message.parts or []
                if subrun_of(part) or not isinstance(part, SubagentPart)
            ],
            from_staff=message.from_staff or None,
            author=message.author if self._snapshot.scope.serves_customers else None,
            subagent_shown=message.subagent_shown or None,
            hides_handoffs=message.hides_handoffs or None,
            feedback=_feedback(owner_feedback(message)),
            staff_feedback=_feedback(staff_feedback(self._snapshot.scope, message)),
        )

    def _part(self, part: Part) -> PartRecord:
        record = PartRecord(id=part.id, kind=part.kind, step=part.step, provider_data=part.provider_data)
        record.shown = None if part.shown == "NAME" else part.shown
        if isinstance(part, ToolCallPart | FilePart):
            record.pending_id = part.pending_id
        if isinstance(part, CallPart):
            record.name, record.call_id, record.arguments = part.name or None, part.call_id or None, part.arguments
            record.status, record.result = part.status, part.result
            record.approved, record.outside = part.approved or None, part.outside or None
            record.started_at, record.finished_at = part.started_at, part.finished_at
        match part:
            case TextPart() | ReasoningPart():
                record.text = part.text or None
            case CommandPart():
                record.text, record.exit_code = part.text or None, part.exit_code
            case ToolCallPart():
                record.text, record.subrun_id = part.text or None, part.subrun_id
            case SubagentPart():
                record.subrun_id = part.subrun_id
            case FilePart():
                record.file_id, record.call_id = part.file_id, part.call_id or None
            case _:
                assert_never(part)
        return record

    async def _agent(self, id: str | None) -> AgentRecord | None:
        if id and id not in self._agents:
            agent = (await authors_by_id(self._snapshot.tx, self._snapshot.scope, [id])).get(id)
            self._agents[id] = (
                AgentRecord(id=id, handle=agent.handle, name=agent.name, deleted=agent.deleted) if agent else None
            )
        return self._agents[id] if id else None

    async def _team(self, id: str | None) -> TeamRecord | None:
        if id and id not in self._teams:
            team = (await teams_by_id(self._snapshot.tx, self._snapshot.scope, [id])).get(id)
            self._teams[id] = TeamRecord(id=id, handle=team.handle) if team else None
        return self._teams[id] if id else None
