"""Turns the records of a session into rows, and refuses those that would break its trees."""

import asyncio
import base64
import io

from gql_server.catalog.files.rows import File
from gql_server.catalog.usage.totals import CARRIED_TOKENS, CarriedTokens
from gql_server.conversations.runs.rows import INTERRUPTS, RUNS, Interrupt, Run
from gql_server.conversations.sessions.parts import (
    CallPart,
    FilePart,
    Part,
    joined_text,
    part_from_columns,
)
from gql_server.conversations.sessions.rows import Message
from gql_server.conversations.transfer.bulk import LONG_LIST
from gql_server.conversations.transfer.destination import Authors
from gql_server.conversations.transfer.ledger import Ledger
from gql_server.conversations.transfer.lines import BadLine, Line
from gql_server.conversations.transfer.records import (
    FileRecord,
    InterruptRecord,
    MessageRecord,
    PartRecord,
    RunRecord,
    UsageRecord,
)
from gql_server.conversations.transfer.report import Warnings
from gql_server.conversations.transfer.writer import SessionWriter, on_line


def _require(condition: object, line: int, cause: str) -> None:
    if not condition:
        raise BadLine(line, cause)


class RowBuilder:
    """An import starts no work: whatever was unfinished ends as if it had been cancelled."""

    def __init__(self, writer: SessionWriter, ledger: Ledger, authors: Authors, warnings: Warnings) -> None:
        self.session = writer.session
        # The channel and the sender of the first message that has one.
        self.first_sender: tuple[str, str] | None = None
        self._writer = writer
        self._input_tokens = self._output_tokens = 0
        self._ledger = ledger
        self._authors = authors
        self._warnings = warnings
        # By their ids in the export. They get new ones, since a fork shares its files with another session.
        self._files: dict[str, File] = {}

    async def add_file(self, record: FileRecord, line: Line) -> None:
        try:
            content = await asyncio.to_thread(base64.b64decode, record.data, validate=True)
        except ValueError:
            raise BadLine(line.number, "data must be base64.") from None
        with on_line(line.number):
            self._files[record.id] = await self._writer.save_file(record.name, record.media_type, io.BytesIO(content))

    async def add_run(self, record: RunRecord, line: Line) -> None:
        session, ledger, number = self.session, self._ledger, line.number
        is_subagent = record.kind == "SUBAGENT"
        _require(
            is_subagent == bool(record.parent_id), number, "A SUBAGENT run needs a parentId, and no other has one."
        )
        _require(record.error or record.status != "FAILED", number, "A FAILED run needs an error.")
        run = record.as_row(
            Run,
            tenant_id=session.tenant_id,
            session_id=session.id,
            owner=session.owner,
            root_id=record.id,
            team_id=await self._authors.team_id(record.team, number) if record.team else None,
            chain_finished=True,
            client_tools=[tool.model_dump() for tool in record.client_tools] if record.client_tools else None,
            finished_at=record.finished_at or session.active_at,
        )
        if run.status in ("QUEUED", "RUNNING", "INTERRUPTED"):
            run.status = "ABORTED"
            self._warnings.add(number, "An unfinished run was imported as ABORTED")
        if record.error:
            run.error_code, run.error_message = record.error.code, record.error.message
        if record.usage:
            await self._add_tokens(run.id, record.usage.input_tokens, record.usage.output_tokens)
        if record.agent:
            agent = await self._authors.agent(record.agent, number)
            run.agent_id, run.provider = agent.id, agent.provider
        if record.parent_id:
            root_id, depth = ledger.earlier(record.parent_id, "run", number, "parentId")
            run.root_id, run.depth = root_id or record.parent_id, (depth or 0) + 1

        ledger.define(run.id, "run", number, run.root_id, run.depth)
        ledger.expect(run.origin_id, "run", number, "originId")
        ledger.expect(run.joined_run_id, "run", number, "joinedRunId")
        for id in run.earlier_message_ids:
            ledger.expect(id, "message", number, "earlierMessageIds")
        ledger.expect(run.prompt_id, "message", number, "promptId")
        ledger.expect(run.reply_id, "message", number, "replyId")
        ledger.expect(run.regenerates_id, "message", number, "regeneratesId")
        session.last_turn = max(session.last_turn, run.turn)
        self._writer.claim(run.id, number)
        await self._writer.add(RUNS, run, line.size)

    async def add_tokens_without_run(self, total: UsageRecord) -> None:
        """Keeps what the session's total holds beyond its runs, because retention had taken some."""
        read, written = total.input_tokens - self._input_tokens, total.output_tokens - self._output_tokens
        if read > 0 or written > 0:
            await self._add_tokens(None, max(read, 0), max(written, 0))

    async def _add_tokens(self, run_id: str | None, read: int, written: int) -> None:
        self._input_tokens += read
        self._output_tokens += written
        carried = CarriedTokens.of(self.session.tenant_id, (self.session.id, run_id), read, written, self._writer.now)
        await self._writer.add(CARRIED_TOKENS, carried, 0)

    async def add_message(self, record: MessageRecord, line: Line) -> None:
        session, ledger, number = self.session, self._ledger, line.number
        in_subrun = bool(record.run_id and ledger.earlier(record.run_id, "run", number, "runId").rank)
        self._check_place(record, number, in_subrun)
        _require(not (record.deleted and record.parts), number, "A deleted message has no parts.")
        ledger.define(record.id, "message", number, record.run_id if in_subrun else None, record.sequence)
        ledger.expect(record.in_reply_to_id, "message", number, "inReplyToId")
        parts: list[Part] = []
        for position, part in enumerate(record.parts):
            parts.append(self._part(record, position, part, number))
            if len(parts) % LONG_LIST == 0:
                await asyncio.sleep(0)  # the server has other callers
        unfinished = record.state == "QUEUED" or (record.state == "STREAMING" and record.run_id)
        message = record.as_row(
            Message,
            tenant_id=session.tenant_id,
            session_id=session.id,
            owner=session.owner,
            state="ABORTED" if unfinished else record.state,
            content=joined_text(parts),
            placed_at=None if record.sequence is None else record.placed_at,
            # A rank is a time, and the next selection must outrank it.
            selection_rank=min(record.selection_rank, int(self._writer.now.timestamp() * 1_000_000)),
            in_subrun=in_subrun,
            agent_id=(await self._authors.agent(record.agent, number)).id if record.agent else None,
            from_staff=bool(record.from_staff) and record.role == "ASSISTANT",
            parts=parts,
        )
        if record.feedback or record.staff_feedback:
            is_reply = record.role == "ASSISTANT" and record.sequence and not (record.deleted or in_subrun)
            _require(is_reply, number, "Only an assistant's message on a branch of the session has feedback.")
        if feedback := record.feedback:
            message.rating, message.rating_comment = feedback.rating, feedback.comment
            message.rated_at = feedback.created_at
        if feedback := record.staff_feedback:
            message.staff_rating, message.staff_rating_comment = feedback.rating, feedback.comment
            message.staff_rated_at = feedback.created_at
        if record.sender and not self.first_sender:
            self.first_sender = record.channel, record.sender
        self._writer.claim(message.id, number)
        await self._writer.add_message(message, number, line.size)

    async def add_interrupt(self, record: InterruptRecord, line: Line) -> None:
        session, ledger, number = self.session, self._ledger, line.number
        ledger.earlier(record.run_id, "run", number, "runId")
        ledger.define(record.id, "interrupt", number)
        ledger.expect(record.message_id, "message", number, "messageId")
        ledger.expect(record.part_id, "part", number, "partId")
        interrupt = record.as_row(
            Interrupt,
            tenant_id=session.tenant_id,
            session_id=session.id,
            owner=session.owner,
            status="CANCELLED" if record.status == "PENDING" else record.status,
        )
        self._writer.claim(interrupt.id, number)
        await self._writer.add(INTERRUPTS, interrupt, line.size)

    def _check_place(self, record: MessageRecord, line: int, in_subrun: bool) -> None:
        if record.sequence is not None:
            grows = record.sequence > self.session.last_sequence
            _require(grows, line, "sequence must be greater than 0, and than that of every earlier message.")
        in_tree = record.sequence is not None and not in_subrun
        if record.parent_id:
            subrun, sequence = self._ledger.earlier(record.parent_id, "message", line, "parentId")
            _require(record.sequence and sequence, line, "A message and its parent both need a sequence.")
            together = subrun == (record.run_id if in_subrun else None)
            _require(together, line, "A subagent's messages can follow, and be followed by, only those of its run.")
        if record.selected:
            _require(in_tree, line, "A selected message needs a sequence, and can't be a subagent's.")
            follows = record.parent_id == self.session.leaf_id
            _require(follows, line, "The parent of a selected message must be the selected message before it.")

    def _part(self, message: MessageRecord, position: int, record: PartRecord, line: int) -> Part:
        where = f"parts.{position}"
        is_call = record.kind in ("TOOL_CALL", "COMMAND")
        _require(
            record.kind == "TEXT" or message.role == "ASSISTANT" or (record.kind, message.role) == ("FILE", "USER"),
            line,
            f"{where}: Only an assistant has such parts.",
        )
        _require(not is_call or record.status, line, f"{where}: A tool call or a command needs a status.")
        _require(record.subrun_id or record.kind != "SUBAGENT", line, f"{where}: A SUBAGENT part needs a subrunId.")
        if record.subrun_id:
            depth = self._ledger.earlier(record.subrun_id, "run", line, f"{where}.subrunId").rank
            _require(depth, line, f"{where}.subrunId must name a SUBAGENT run.")
        self._ledger.define(record.id, "part", line)
        part = part_from_columns(
            record.kind,
            tenant_id=self.session.tenant_id,
            message_id=message.id,
            position=position,
            id=record.id,
            step=record.step,
            text=record.text or "",
            name=record.name or "",
            call_id=record.call_id or "",
            arguments=record.arguments,
            status=record.status,
            result=record.result,
            exit_code=record.exit_code,
            subrun_id=record.subrun_id,
            approved=bool(record.approved),
            # So that nothing here makes the call again.
            started=True,
            provider_data=record.provider_data,
            shown=record.shown or "NAME",
            outside=bool(record.outside),
            pending_id=record.pending_id,
            started_at=record.started_at,
            finished_at=record.finished_at if record.started_at else None,
        )
        if isinstance(part, FilePart):
            if not (file := self._files.get(record.file_id or "")):
                raise BadLine(line, f"{where}.fileId must name a file on an earlier line of this session.")
            part.file_id, part.name = file.id, file.name
        if isinstance(part, CallPart) and (part.status == "PENDING" or (part.is_open and message.run_id)):
            part.status = "ABORTED"
        return part
