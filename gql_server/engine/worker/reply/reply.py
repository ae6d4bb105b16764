"""The reply of one held run, as the attempt and the agent loop see it."""

from dataclasses import replace

from gql_server.base.scope import Scope
from gql_server.base.tasks import outlast_outage
from gql_server.base.values import Json
from gql_server.catalog.files.references import keep_files
from gql_server.catalog.files.rows import File
from gql_server.catalog.usage.calls import MODEL_CALLS, ModelCall
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.leases import Action
from gql_server.conversations.runs.queue import Claim
from gql_server.conversations.runs.replies import load_reply
from gql_server.conversations.runs.rows import Run
from gql_server.conversations.runs.subagents import open_outside_subagents
from gql_server.conversations.sessions.change import SessionChange
from gql_server.conversations.sessions.messages import read_message
from gql_server.conversations.sessions.parts import FilePart, Part, subrun_of
from gql_server.conversations.sessions.rows import Message
from gql_server.conversations.sessions.visibility import Disclosure
from gql_server.engine.providers.interface import Answer, ProviderEvent
from gql_server.engine.worker.metering import announce_usage, store_while_stopping
from gql_server.engine.worker.reply.batcher import Batcher
from gql_server.engine.worker.reply.draft import Draft, Drafts
from gql_server.engine.worker.reply.questions import Questions
from gql_server.engine.worker.reply.recorder import Recorder
from gql_server.engine.worker.reply.writer import Writer


class Reply:
    """Changes are made in memory, and stored in the background or by `commit`."""

    def __init__(self, backend: Backend, batcher: Batcher, claim: Claim) -> None:
        self._backend = backend
        self._drafts = Drafts(Draft(claim.run, origin=claim.origin))
        self._writer = Writer(backend, batcher, claim, self._drafts)
        self._unstored_calls: dict[str, ModelCall] = {}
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
        """The answers to an outside agent's questions, for its next request."""
        return self._questions.answers

    @property
    def has_questions(self) -> bool:
        """Whether an outside agent has asked something that the run must park for."""
        return self._questions.must_park

    @property
    def needs_another_step(self) -> bool:
        return self._recorder.has_requested_calls or self.has_questions

    @property
    def session_has_waiting_runs(self) -> bool:
        """As of the last commit."""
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
        """Adds the calls that the model asked for as parts. A retry keeps all that is finished and committed."""
        self._recorder.finish_step()

    async def withdraw_parts(self, kept: int) -> None:
        """Takes back the answer under way: its requested calls, and the parts from position `kept` on."""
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

    def add_file(self, file: File, step: int) -> None:
        async def keep(change: SessionChange, run: Run) -> None:
            await keep_files(change.tx, Scope.admin(run.tenant_id), self.message_id, [file.id])

        self.store_later(keep)
        part = self._drafts.main.add_part(FilePart)
        part.file_id, part.name, part.step = file.id, file.name, step

    def mark_changed(self, part: Part) -> None:
        self._drafts.main.mark_changed(part)

    def mark_questioned_calls_waiting(self) -> None:
        self._questions.mark_calls_waiting()

    async def store_questions(self, change: SessionChange, run: Run) -> None:
        await self._questions.store(change, run)

    def look_for_answers(self) -> None:
        self._questions.look_for_answers()

    def stored_message(self) -> Message:
        """For an action of a commit. Its parts are copies, so a commit that is repeated starts from the same ones."""
        message = self._drafts.main.message
        assert message
        message.parts = [replace(part) for part in self.parts]
        return message

    async def commit(self, action: Action | None = None) -> None:
        """Stores every change, and runs the action in the same transaction. Raises `LeaseLost`."""
        await self._writer.commit(action)

    def store_later(self, action: Action) -> None:
        """Runs the action in the next commit, so that it costs no transaction of its own. It must be safe to repeat."""
        self._writer.add_to_next_commit(action)

    def store_call_later(self, call: ModelCall) -> None:
        """With the next commit or, if the lease is lost before one, by `close`."""

        def forget() -> None:
            self._unstored_calls.pop(call.id, None)

        async def store(change: SessionChange, run: Run) -> None:
            change.tx.put(MODEL_CALLS, call)
            change.tx.after_commit.append(forget)
            announce_usage(change, call)

        self._unstored_calls[call.id] = call
        self.store_later(store)

    async def commit_finished_calls(self) -> None:
        """So that the budgets know of them before the next call."""
        if self._unstored_calls:
            await self._writer.commit()

    async def commit_changed_parts(self) -> None:
        if self._drafts.main.needs_commit:
            await self._writer.commit()

    async def commit_last(self, action: Action) -> None:
        """The commit whose action gives up the lease."""
        for draft in self._drafts.all:
            draft.close_part()
        await self._writer.commit(action)

    async def close(self) -> None:
        await self._writer.close()
        for call in list(self._unstored_calls.values()):
            await store_while_stopping(self._backend, call)
