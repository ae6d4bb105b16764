"""What a tool reaches of its session: the files of the conversation, and the shared state."""

import asyncio
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from gql_server.base.errors import PASSING_FAULTS, ApiError, CallInDoubt, NotFound, ToolError
from gql_server.base.scope import Scope
from gql_server.base.values import Json, storable_json
from gql_server.catalog.files.rows import FILES, File
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.rows import Run
from gql_server.conversations.runs.run_guards import RunGuards
from gql_server.conversations.sessions.shared_state import patch_state
from gql_server.conversations.sessions.store import read_session
from gql_server.conversations.sessions.tree import WAY_UP
from gql_server.engine.tools.tool_files import ToolFile

_T = TypeVar("_T")
_LISTED_IN_ERROR = 30

# The reply in the session's tree that made a pending call, itself or through a subagent.
_REPLY_OF_PENDING_CALL = """
SELECT CASE WHEN root.id = pending.run_id THEN pending.message_id ELSE root.reply_id END
FROM pending_calls pending, runs root
WHERE pending.tenant_id = $1 AND pending.id = $2 AND root.tenant_id = $1 AND root.id = $3"""

# Those of a branch as a model is shown it, and those of the run's own reply, which may be a subagent's. The branch is
# the transcript, up to the sequence $4 if there is one, and then the messages $5.
_FILES_NEWEST_FIRST = f"""
SELECT {FILES.columns}, messages.id FROM messages
JOIN file_references kept ON kept.tenant_id = $1 AND kept.message_id = messages.id
JOIN files ON files.tenant_id = $1 AND files.id = kept.file_id AND files.readable
WHERE messages.tenant_id = $1 AND messages.session_id = $2 AND NOT messages.deleted AND messages.role <> 'SYSTEM'
    AND ((messages.selected AND messages.sequence <= coalesce($4, messages.sequence) OR messages.id = ANY($5))
        AND messages.state IN ('COMPLETE', 'ABORTED')
        OR messages.run_id = $3 AND messages.role = 'ASSISTANT')
ORDER BY messages.sequence DESC, files.created_at DESC"""


@dataclass(frozen=True, slots=True)
class ListedFile:
    id: str
    name: str
    media_type: str
    size: int


class SessionAccess:
    """A tool's access to its session. Its public methods work on any event loop, and raise `ToolError`."""

    def __init__(self, backend: Backend, run: Run, call_id: str, guards: RunGuards, tool: str) -> None:
        self._backend = backend
        self._run = run
        self._call_id = call_id
        self._guards = guards
        self._tool = tool
        self._scope = Scope.admin(run.tenant_id)
        self._loop = asyncio.get_running_loop()
        # A model could name one large file a thousand times.
        self._bytes_left = backend.config.limits.file_bytes * backend.config.limits.files_per_message

    async def list_files(self) -> list[ListedFile]:
        files = {file.id: file for file, _ in await self._on_worker_loop(self._files())}
        return [ListedFile(file.id, file.name, file.media_type, file.size) for file in files.values()]

    async def read_file(self, name_or_id: str) -> ToolFile:
        return await self._on_worker_loop(self._read_file(name_or_id))

    async def read_state(self) -> Json:
        return await self._on_worker_loop(self._read_state())

    async def patch_state(self, patch: Json) -> Json:
        return await self._on_worker_loop(self._patch_state(patch))

    async def _on_worker_loop(self, work: Coroutine[Any, Any, _T]) -> _T:
        try:
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))
        except PASSING_FAULTS as fault:
            raise CallInDoubt(f"{fault.message} The call may still have taken effect.") from None
        except ApiError as error:
            raise ToolError(error.message) from None

    async def _patch_state(self, patch: Json) -> Json:
        """The owner and the model read the state, so guards judge a patch as they do a result."""
        if self._guards.names:
            judgement = await self._guards.judge("result", storable_json(patch), self._tool)
            if judgement.refusal:
                raise ToolError(f"A guard refused this change of the state. {judgement.reason}".strip())
            patch = judgement.value
        return (await patch_state(self._backend, self._scope, self._run.session_id, patch)).shared_state

    async def _read_state(self) -> Json:
        if session := await read_session(self._backend.db, self._scope, self._run.session_id):
            return session.shared_state
        raise NotFound("session")

    async def _files(self) -> list[tuple[File, str]]:
        """Each with the id of its message. A pending call has those that it was made with, whatever came since."""
        db, run = self._backend.db, self._run
        last_sequence, way = None, []
        if reply_id := await db.fetchval(_REPLY_OF_PENDING_CALL, run.tenant_id, self._call_id, run.root_id):
            way = await db.fetch(WAY_UP, run.tenant_id, reply_id)
            last_sequence = next((step["sequence"] for step in way if step["selected"]), 0)
        branch = last_sequence, [step["id"] for step in way]
        records = await db.fetch(_FILES_NEWEST_FIRST, run.tenant_id, run.session_id, run.id, *branch)
        return [(File(*record[:-1]), record[-1]) for record in records]

    async def _read_file(self, name_or_id: str) -> ToolFile:
        """Of several with one name, it is the one in the newest message."""
        files = await self._files()
        named = [(file, message_id) for file, message_id in files if name_or_id in (file.name, file.id)]
        newest = [file for file, message_id in named if message_id == named[0][1]]
        if len(newest) != 1:
            listed = "; ".join(f"{file.name} (id {file.id})" for file, _ in (named or files)[:_LISTED_IN_ERROR])
            cause = "Several files have that name, so give an id" if newest else "The conversation has no such file"
            raise ToolError(f"{cause}. Files, newest first: {listed or 'none'}.")
        [file] = newest
        self._bytes_left -= file.size
        if self._bytes_left < 0:
            raise ToolError("One call can read as many bytes of files as one message can have.")
        content = b"".join([chunk async for chunk in self._backend.files.chunks(file)])
        return ToolFile(file.name, content, file.media_type)


# Not a field of `ToolContext`, which stays plain data that a tool can copy, log or return.
_CURRENT: ContextVar[SessionAccess] = ContextVar("session_access")


def current_access() -> SessionAccess:
    if access := _CURRENT.get(None):
        return access
    raise RuntimeError("A ToolContext reaches its session only from its own call, not from a thread that it starts.")


@contextmanager
def accessing(backend: Backend, run: Run, call_id: str, guards: RunGuards, tool: str) -> Iterator[SessionAccess]:
    token = _CURRENT.set(access := SessionAccess(backend, run, call_id, guards, tool))
    try:
        yield access
    finally:
        _CURRENT.reset(token)
