"""Imports a file, one conversation to a transaction."""

import asyncio
import os
import sqlite3
from collections.abc import AsyncGenerator
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass, field
from tempfile import TemporaryFile
from typing import IO

from gql_server.base.errors import BadInput
from gql_server.base.scope import Scope
from gql_server.catalog.agents.handles import holder_of
from gql_server.catalog.agents.store import get_agents
from gql_server.conversations.backend import Backend
from gql_server.conversations.sessions.addressing import default_agent
from gql_server.conversations.sessions.inputs import check_label
from gql_server.conversations.transfer.archives import is_archive, unpack
from gql_server.conversations.transfer.chats.storing import CHAT_SHAPES, ChatConversation, DeletedChat
from gql_server.conversations.transfer.contents import Contents
from gql_server.conversations.transfer.destination import Destination
from gql_server.conversations.transfer.ledger import Ledger
from gql_server.conversations.transfer.limiter import TakeSlot
from gql_server.conversations.transfer.lines import BadLine, JsonDocument, LineReader
from gql_server.conversations.transfer.openai_import import OpenAIConversation
from gql_server.conversations.transfer.own_import import OwnConversation
from gql_server.conversations.transfer.report import Notice, Progress, Warnings


@dataclass(slots=True)
class Import:
    destination: Destination
    progress: Progress = field(default_factory=Progress)

    async def run(self, file: IO[bytes], turn: TakeSlot = nullcontext) -> AsyncGenerator[Notice, None]:
        """Imports a seekable file. Notices come between transactions, so a slow reader holds none open."""
        progress = self.progress
        with ExitStack() as stack:
            # Without a name, SQLite keeps a database in a temporary file of its own.
            scratch = stack.enter_context(closing(sqlite3.connect("")))
            scratch.execute("PRAGMA journal_mode = OFF")
            try:
                contents = Contents(await self._reader(file, stack), scratch, progress)
                await contents.survey()
            except BadLine as bad:
                progress.failed += 1
                yield Notice("error", bad.line, bad.cause)
            else:
                ledger = Ledger(scratch)
                for first_line in contents.conversations():
                    for notice in await self._import(contents, ledger, first_line, turn):
                        yield contents.notice(first_line, notice)
        progress.bytes = progress.total_bytes

    async def _reader(self, file: IO[bytes], stack: ExitStack) -> LineReader:
        limits = self.destination.backend.config.limits
        self.progress.total_bytes = file.seek(0, os.SEEK_END)
        documents = [JsonDocument("", 0, self.progress.total_bytes)]
        if is_archive(file):
            archive, file = file, stack.enter_context(TemporaryFile())  # noqa: SIM115
            documents = await asyncio.to_thread(unpack, archive, file, limits.import_bytes)
            self.progress.total_bytes = documents[-1].end
        return LineReader(file, documents, limits.import_line_bytes)

    async def _import(self, contents: Contents, ledger: Ledger, first_line: int, turn: TakeSlot) -> list[Notice]:
        """Stores and counts one conversation."""
        progress = self.progress
        warnings, bytes_after = Warnings(), progress.bytes + contents.size(first_line)
        try:
            async with turn():
                messages = await self._store(contents, ledger, first_line, warnings)
        except DeletedChat as deleted:
            return [Notice("warning", deleted.line, deleted.cause)]
        except BadLine as bad:
            progress.failed += 1
            return [Notice("error", bad.line, bad.cause)]
        finally:
            progress.bytes = min(bytes_after, progress.total_bytes)
        if messages is None:
            progress.skipped += 1
            return []
        progress.imported += 1
        progress.messages += messages
        return warnings.notices()

    async def _store(self, contents: Contents, ledger: Ledger, first_line: int, warnings: Warnings) -> int | None:
        conversation: OwnConversation | OpenAIConversation | ChatConversation
        shape = contents.shape(first_line)
        if shape in ("session", "record", "end"):
            conversation = OwnConversation(self.destination, contents, first_line, warnings, ledger)
        else:
            kind = ChatConversation if shape in CHAT_SHAPES else OpenAIConversation
            conversation = kind(self.destination, contents, first_line, warnings)
            await conversation.prepare()
        async with self.destination.backend.db.transaction() as tx:
            return await conversation.store(tx)


async def open_import(backend: Backend, scope: Scope, owner: str | None = None, agent: str | None = None) -> Import:
    """Prepares an import. `scope` is an admin's, and `agent` a handle."""
    check_label(owner, "owner")
    if agent is None:
        default = await default_agent(backend.db, scope)
        agent_ids = [default.agent_id] if default else []
    else:
        holder_id = await holder_of(backend.db, scope.tenant, agent)
        if not holder_id or not await get_agents(backend.db, scope.tenant, [holder_id]):
            raise BadInput("agent must be the handle of one of the tenant's agents.", field="agent")
        agent_ids = [holder_id]
    return Import(Destination(backend, scope, owner, agent_ids))
