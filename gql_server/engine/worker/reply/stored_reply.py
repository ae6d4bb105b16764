"""The `Reply` of a run that this worker holds, with the steps that only its attempt takes: resuming and releasing."""

from dataclasses import replace

from gql_server.base.tasks import outlast_outage
from gql_server.base.values import Json
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.leases import Action
from gql_server.conversations.runs.queue import Claim
from gql_server.conversations.runs.replies import load_reply
from gql_server.conversations.runs.rows import Run
from gql_server.conversations.runs.subagents import open_outside_subagents
from gql_server.conversations.sessions.change import SessionChange
from gql_server.conversations.sessions.messages import read_message
from gql_server.conversations.sessions.parts import FilePart, Part, ToolCallPart, subrun_of
from gql_server.conversations.sessions.rows import Message
from gql_server.conversations.sessions.visibility import Disclosure
from gql_server.engine.providers.interface import Answer, ProviderEvent
from gql_server.engine.worker.metering import store_while_stopping
from gql_server.engine.worker.reply.batcher import Batcher
from gql_server.engine.worker.reply.buffer import Buffers, ReplyBuffer
from gql_server.engine.worker.reply.findings import AttachedFile, Finding
from gql_server.engine.worker.reply.questions import Questions
from gql_server.engine.worker.reply.recorder import Recorder
from gql_server.engine.worker.reply.writer import Writer


class StoredReply:
    def __init__(self, backend: Backend, batcher: Batcher, claim: Claim) -> None:
        self._backend = backend
        self._buffers = Buffers(ReplyBuffer(claim.run, origin=claim.origin))
        self._writer = Writer(backend, batcher, claim, self._buffers)
        self._questions = Questions(backend, self._buffers, self._writer)
        self._recorder = Recorder(self._buffers, self._writer, self._questions, backend.config.runs.reply_bytes)

    @property
    def message_id(self) -> str:
        return self._buffers.main.message_id

    @property
    def parts(self) -> list[Part]:
        return self._buffers.main.parts

    @property
    def finished_steps(self) -> int:
        return self._buffers.main.checkpoint.step

    @property
    def provider_state(self) -> Json:
        return self._buffers.main.checkpoint.provider_state

    @property
    def answers(self) -> list[Answer]:
        return self._questions.answers

    @property
    def has_questions(self) -> bool:
        return self._questions.must_park

    @property
    def needs_another_step(self) -> bool:
        return self._recorder.has_requested_calls or self.has_questions

    @property
    def session_has_waiting_runs(self) -> bool:
        return self._writer.has_waiting_runs

    async def resume(self) -> None:
        """Loads what earlier holders of the run stored, and the answers that have come since."""
        await outlast_outage(self._load_buffers)
        await self._questions.load_answers()

    async def _load_buffers(self) -> None:
        db, buffers = self._backend.db, self._buffers

        async def buffer_of(run: Run) -> ReplyBuffer:
            return ReplyBuffer(run, await read_message(db, run.tenant_id, run.reply_id))

        buffers.main = await buffer_of(buffers.main.run)
        if any(map(subrun_of, self.parts)):
            for subrun in await open_outside_subagents(db, buffers.main.run):
                buffers.subagents[subrun.outside_key or ""] = await buffer_of(subrun)

    def disclose(self, disclosure: Disclosure) -> None:
        """Decides what the session's owner is shown of all that is recorded from here on."""
        for buffer in self._buffers.all:
            buffer.disclosure = disclosure

    async def record(self, event: ProviderEvent) -> None:
        await self._recorder.record(event)

    def finish_step(self) -> None:
        self._recorder.finish_step()

    async def withdraw_parts(self, kept: int) -> None:
        self._recorder.forget_requested_calls()
        buffer = self._buffers.main
        buffer.close_part()

        async def cut(change: SessionChange, run: Run) -> None:
            if loaded := await load_reply(change, run):
                message, parts = loaded
                message.parts = parts[:kept]
                await change.cut_parts(message, kept)
                change.put_message(message)
                change.tx.after_commit.append(lambda: buffer.reset_to(message))

        if len(buffer.parts) > kept:
            await self._writer.commit(cut)

    def add_file(self, file_id: str, name: str, call: ToolCallPart) -> None:
        self.add_finding(AttachedFile(self.message_id, file_id))
        part = self._buffers.main.add_part(FilePart)
        part.file_id, part.name, part.step, part.call_id = file_id, name, call.step, call.call_id

    def mark_changed(self, part: Part) -> None:
        self._buffers.main.mark_changed(part)

    def look_for_answers(self) -> None:
        self._questions.look_for_answers()

    def stored_message(self) -> Message:
        message = self._buffers.main.message
        assert message
        message.parts = [replace(part) for part in self.parts]
        return message

    async def commit(self, action: Action | None = None) -> None:
        await self._writer.commit(action)

    def add_finding(self, finding: Finding) -> None:
        self._writer.add_finding(finding)

    async def commit_if_needed(self) -> None:
        if self._buffers.main.needs_commit or self._writer.unstored_calls:
            await self._writer.commit()

    async def commit_last(self, action: Action, *, parks: bool) -> None:
        """Makes the commit whose action gives up the lease. If the run parks, it opens an outside agent's questions."""

        async def ask_and_release(change: SessionChange, run: Run) -> None:
            await self._questions.store(change, run)
            await action(change, run)

        if parks:
            self._questions.mark_calls_waiting()
        for buffer in self._buffers.all:
            buffer.close_part()
        await self._writer.commit(ask_and_release if parks else action)

    async def close(self) -> None:
        await self._writer.close()
        for call in self._writer.unstored_calls:
            await store_while_stopping(self._backend, call)
