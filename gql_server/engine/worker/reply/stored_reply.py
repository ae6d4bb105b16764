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
from gql_server.engine.worker.reply.draft import Draft, Drafts
from gql_server.engine.worker.reply.findings import AttachedFile, Finding
from gql_server.engine.worker.reply.questions import Questions
from gql_server.engine.worker.reply.recorder import Recorder
from gql_server.engine.worker.reply.writer import Writer


class StoredReply:
    def __init__(self, backend: Backend, batcher: Batcher, claim: Claim) -> None:
        self._backend = backend
        self._drafts = Drafts(Draft(claim.run, origin=claim.origin))
        self._writer = Writer(backend, batcher, claim, self._drafts)
        self._questions = Questions(backend, self._drafts, self._writer)
        self._recorder = Recorder(self._drafts, self._writer, self._questions, backend.config.runs.reply_bytes)

    @property
    def message_id(self) -> str:
        return self._drafts.main.message_id

    @property
    def parts(self) -> list[Part]:
        return self._drafts.main.parts

    @property
    def finished_steps(self) -> int:
        return self._drafts.main.progress.step

    @property
    def provider_state(self) -> Json:
        return self._drafts.main.progress.provider_state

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
        await outlast_outage(self._load_drafts)
        await self._questions.load_answers()

    async def _load_drafts(self) -> None:
        db, drafts = self._backend.db, self._drafts

        async def draft_of(run: Run) -> Draft:
            return Draft(run, await read_message(db, run.tenant_id, run.reply_id))

        drafts.main = await draft_of(drafts.main.run)
        if any(map(subrun_of, self.parts)):
            for subrun in await open_outside_subagents(db, drafts.main.run):
                drafts.subagents[subrun.outside_key or ""] = await draft_of(subrun)

    def disclose(self, disclosure: Disclosure) -> None:
        """Decides what the session's owner is shown of all that is recorded from here on."""
        for draft in self._drafts.all:
            draft.disclosure = disclosure

    async def record(self, event: ProviderEvent) -> None:
        await self._recorder.record(event)

    def finish_step(self) -> None:
        self._recorder.finish_step()

    async def withdraw_parts(self, kept: int) -> None:
        self._recorder.forget_requested_calls()
        draft = self._drafts.main
        draft.close_part()

        async def cut(change: SessionChange, run: Run) -> None:
            if loaded := await load_reply(change, run):
                message, parts = loaded
                message.parts = parts[:kept]
                await change.cut_parts(message, kept)
                change.put_message(message)
                change.tx.after_commit.append(lambda: draft.reset_to(message))

        if len(draft.parts) > kept:
            await self._writer.commit(cut)

    def add_file(self, file_id: str, name: str, call: ToolCallPart) -> None:
        self.add_finding(AttachedFile(self.message_id, file_id))
        part = self._drafts.main.add_part(FilePart)
        part.file_id, part.name, part.step, part.call_id = file_id, name, call.step, call.call_id

    def mark_changed(self, part: Part) -> None:
        self._drafts.main.mark_changed(part)

    def look_for_answers(self) -> None:
        self._questions.look_for_answers()

    def stored_message(self) -> Message:
        message = self._drafts.main.message
        assert message
        message.parts = [replace(part) for part in self.parts]
        return message

    async def commit(self, action: Action | None = None) -> None:
        await self._writer.commit(action)

    def add_finding(self, finding: Finding) -> None:
        self._writer.add_finding(finding)

    async def commit_if_needed(self) -> None:
        if self._drafts.main.needs_commit or self._writer.unstored_calls:
            await self._writer.commit()

    async def commit_last(self, action: Action, *, parks: bool) -> None:
        """Makes the commit whose action gives up the lease. If the run parks, it opens an outside agent's questions."""

        async def ask_and_release(change: SessionChange, run: Run) -> None:
            await self._questions.store(change, run)
            await action(change, run)

        if parks:
            self._questions.mark_calls_waiting()
        for draft in self._drafts.all:
            draft.close_part()
        await self._writer.commit(ask_and_release if parks else action)

    async def close(self) -> None:
        await self._writer.close()
        for call in self._writer.unstored_calls:
            await store_while_stopping(self._backend, call)
