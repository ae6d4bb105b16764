"""Puts a prompt's files into a form that its model takes: as they are, as their text, or as a note."""

import re
from dataclasses import dataclass, replace
from functools import partial

import orjson

from gql_server.base.errors import BucketFailed, NotFound
from gql_server.base.sandboxes import real_tenant
from gql_server.base.scope import Scope
from gql_server.base.tasks import outlast_outage
from gql_server.base.values import as_text
from gql_server.catalog.files.converting import UnreadableFile
from gql_server.catalog.files.media_types import IMAGE_TYPES, PDF
from gql_server.catalog.files.rows import File, files_by_id
from gql_server.catalog.guards.interface import GuardStage
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.rows import Run
from gql_server.conversations.runs.run_guards import RunGuards
from gql_server.conversations.sessions.parts import FilePart, Part, TextPart, ToolCallPart
from gql_server.engine.providers.history import files_in, shortened
from gql_server.engine.providers.interface import FileKind, HistoryMessage, NativeFile
from gql_server.engine.providers.labels import joined, label
from gql_server.engine.worker.models import Models

# What an image or a page's picture takes of a window, as bytes of text: about 1,600 tokens.
_IMAGE_SIZE = 5_000
# Within what the hosted APIs take in one request. Older files beyond these go as text or as a note.
_MOST_NATIVE_FILES = 20
_MOST_NATIVE_BYTES = 14 * 1024 * 1024
_MOST_NATIVE_PAGES = 100
# How vLLM, Groq, Mistral and others name their limit when they refuse more images.
_STATED_LIMIT = re.compile(r"(?:at most|up to|maximum(?: allowed)? of) (\d{1,2})\b", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class ShownFiles:
    # As many as before, and in the same order.
    messages: list[HistoryMessage]
    # The bytes that were kept of each file's text that was too long, by the id of its part.
    shortened: dict[str, int]


@dataclass(frozen=True, slots=True)
class _Read:
    """A file's text, or why it has none."""

    text: str | None = None
    fault: str = ""
    # What the text lacks.
    warnings: str = ""
    # A guard has changed or refused the text, so the file itself must not be sent.
    is_guarded: bool = False


class Attachments:
    """Keeps what it has read for the later steps of the attempt."""

    def __init__(self, backend: Backend, models: Models, run: Run, guards: list[str]) -> None:
        self._guards = RunGuards(backend, run, guards)
        self._backend = backend
        self._models = models
        self._kinds: dict[str, frozenset[FileKind]] = {}
        self._most_images: dict[str, int] = {}
        # The stored parts whose place a form has taken, by their ids.
        self.originals: dict[str, Part] = {}
        self._scope = Scope.admin(real_tenant(run.tenant_id))
        self._files: dict[str, File | None] = {}
        self._texts: dict[str, _Read] = {}
        self._names: dict[str, str] = {}
        self._unfetched: dict[str, BucketFailed] = {}
        self._contents: dict[str, tuple[str, bytes]] = {}

    def send_fewer(self, model: str, refused: list[HistoryMessage], cause: str) -> None:
        """Sends less after a refusal: as many images as the cause allows, or else all files as text."""
        images = sum(file.is_image for message in refused for file in files_in(message))
        if "image" in cause and (stated := _STATED_LIMIT.search(cause)) and int(stated[1]) < images:
            self._most_images[model] = int(stated[1])
        else:
            self._kinds[model] = frozenset()

    async def show(self, messages: list[HistoryMessage], model: str, room: int) -> ShownFiles:
        """Replaces each `FilePart` by text or a `NativeFile`. The files of one message share half of the room."""
        if not (holders := [message for message in messages if any(isinstance(p, FilePart) for p in message.parts)]):
            return ShownFiles(messages, {})
        if model not in self._kinds:
            provider = await self._models.provider_of(model)
            self._kinds[model] = await provider.file_kinds(model.partition(":")[2])
            self._most_images[model] = provider.most_images or _MOST_NATIVE_FILES
        kinds = self._kinds[model]
        forms: dict[str, Part] = {}
        cut: dict[str, int] = {}
        native: list[NativeFile] = []
        for message in reversed(holders):
            parts = [part for part in message.parts if isinstance(part, FilePart)]
            for part in reversed(parts):
                if sum(file.is_image for file in native) >= self._most_images[model]:
                    kinds -= {"image"}
                share = max(room, 0) // 2 // len(parts)
                # A tool's PDF goes as text, in the result of its call.
                taken = kinds - {"pdf"} if message.role == "ASSISTANT" else kinds
                stage: GuardStage = "result" if message.role == "ASSISTANT" else "message"
                named = replace(part, name=await self._judged_name(part, stage))
                form = await outlast_outage(partial(self._form, named, stage, taken, share, native, cut))
                if isinstance(form, NativeFile):
                    native.append(form)
                elif message.role == "ASSISTANT":
                    if call := _call_that_gave(part, message):
                        shown_call = forms.get(call.id, call)
                        assert isinstance(shown_call, ToolCallPart)
                        forms[call.id] = replace(call, result=joined(as_text(shown_call.result), form.text))
                        self.originals[call.id] = call
                    form = replace(form, text="")
                forms[part.id], self.originals[part.id] = form, part
        shown = [replace(message, parts=[forms.get(part.id, part) for part in message.parts]) for message in messages]
        return ShownFiles(shown, cut)

    async def _form(
        self,
        part: FilePart,
        stage: GuardStage,
        kinds: frozenset[FileKind],
        share: int,
        newer: list[NativeFile],
        cut: dict[str, int],
    ) -> TextPart | NativeFile:
        name = orjson.dumps(part.name).decode()
        place = part.tenant_id, part.message_id, part.position, part.id, part.step
        try:
            if part.file_id in self._unfetched:
                raise self._unfetched[part.file_id]
            file = await self._file(part.file_id)
            read = await self._read(file, stage)
            if read.text is None:
                words = joined(f"\n\n[The file {name} is attached, but you can't see it. {read.fault}]")
            else:
                warned = {"warnings": read.warnings} if read.warnings else {}
                words = joined("\n\n", label("file", shortened(read.text, share), name=part.name, **warned))
            size = _native_size(file, read, kinds, share)
            if size and len(newer) < _MOST_NATIVE_FILES:
                room_in_request = _MOST_NATIVE_BYTES - sum(len(other.content) for other in newer)
                if content := await self._content(file, room_in_request):
                    media_type, data = content
                    return NativeFile(
                        *place,
                        file_id=file.id,
                        name=part.name,
                        media_type=media_type,
                        content=data,
                        size=size,
                        text=words,
                    )
        except NotFound:
            return TextPart(*place, text=f"\n\n[The file {name} was attached, and has been deleted.]")
        except (UnreadableFile, BucketFailed) as error:
            if isinstance(error, BucketFailed):
                self._unfetched[part.file_id] = error
            return TextPart(*place, text=f"\n\n[The file {name} is attached, but you can't see it. {error.message}]")
        if read.text and len(read.text.encode()) > share:
            cut[part.id] = share
        return TextPart(*place, text=words)

    async def _file(self, id: str) -> File:
        if id not in self._files:
            self._files[id] = (await files_by_id(self._backend.db, self._scope, [id])).get(id)
        if file := self._files[id]:
            return file
        raise NotFound("file")

    async def _read(self, file: File, stage: GuardStage) -> _Read:
        if file.media_type in IMAGE_TYPES:
            return _Read(fault="It is an image.")
        if file.id not in self._texts:
            try:
                read = await self._backend.files.text(file)
                text = _Read(read.text, warnings=" ".join(read.warnings))
                self._texts[file.id] = await self._judged(file, text, stage)
            except UnreadableFile as error:
                self._texts[file.id] = _Read(fault=error.message)
        return self._texts[file.id]

    async def _judged_name(self, part: FilePart, stage: GuardStage) -> str:
        if self._guards.names and part.id not in self._names:
            judgement = await self._guards.judge_file(stage, part.file_id, part.name)
            self._names[part.id] = "file" if judgement.refusal else judgement.value
        return self._names.get(part.id, part.name)

    async def _judged(self, file: File, read: _Read, stage: GuardStage) -> _Read:
        if not (self._guards.names and read.text):
            return read
        judgement = await self._guards.judge_file(stage, file.id, read.text)
        if judgement.refusal:
            return _Read(fault=f"A guard has refused it. {judgement.reason}".strip(), is_guarded=True)
        return replace(read, text=judgement.value, is_guarded=judgement.value != read.text)

    async def _content(self, file: File, most_bytes: int) -> tuple[str, bytes] | None:
        """Reads the file's media type and bytes, unless they are too many."""
        if file.id not in self._contents:
            if file.media_type in IMAGE_TYPES:
                image = await self._backend.files.image(file)
                self._contents[file.id] = image.media_type, image.content
            elif file.size <= most_bytes:
                self._contents[file.id] = PDF, b"".join([chunk async for chunk in self._backend.files.chunks(file)])
        content = self._contents.get(file.id)
        return content if content and len(content[1]) <= most_bytes else None


def _call_that_gave(file: FilePart, reply: HistoryMessage) -> ToolCallPart | None:
    for part in reversed(reply.parts):
        if (
            isinstance(part, ToolCallPart)
            and part.step == file.step
            and (part.call_id == file.call_id if file.call_id else file.name.startswith(part.name))
        ):
            return part
    return None


def _native_size(file: File, read: _Read, kinds: frozenset[FileKind], share: int) -> int | None:
    """What the file takes of the window if it is sent as it is. None if it should not be."""
    if file.media_type in IMAGE_TYPES:
        return _IMAGE_SIZE if "image" in kinds else None
    if read.is_guarded:
        return None
    # A model can read a scan, but no more of an encrypted or a damaged PDF than we can.
    if file.media_type != PDF or "pdf" not in kinds or (read.text is None and "scanned" not in read.fault):
        return None
    pages = read.text.count("\f") if read.text else 1 + file.size // 100_000
    size = len(read.text or "") + pages * _IMAGE_SIZE
    return size if pages <= _MOST_NATIVE_PAGES and size <= share else None
