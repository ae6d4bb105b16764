"""read_file, write_file and list_files."""

import codecs
import heapq
import os
import stat
from asyncio import to_thread
from collections.abc import Callable
from typing import Annotated, TypeVar

from pydantic import BaseModel, Field

from gql_server.base.errors import ToolError
from gql_server.base.values import Json
from gql_server.base.workspace import Workspace
from gql_server.engine.tools.built_in import built_in_tool
from gql_server.engine.tools.interface import Tool

_LISTED_ENTRIES = 1_000
_PathText = Annotated[str, Field(max_length=4096, description="Absolute, or relative to the first directory.")]
_Offset = Annotated[int, Field(ge=0, le=2**53, description="Where to go on, as an earlier result gave it.")]


class _AtPath(BaseModel):
    path: _PathText


class _Read(_AtPath):
    offset: _Offset = 0


class _Write(_AtPath):
    content: str


class _List(_AtPath):
    path: _PathText = "."
    offset: _Offset = 0


# Their descriptions name the paths that a session may reach.
FILE_TOOLS = ("read_file", "write_file", "list_files")

_A = TypeVar("_A", bound=_AtPath)


def file_tools(workspace: Workspace, result_bytes: int) -> list[Tool]:
    # Half, so that the result still fits with its note and its JSON escapes.
    page_bytes = max(result_bytes // 2, 4)
    reach = f"Accessible paths: {', '.join(workspace.accessible_paths) or 'none'}."

    def tool(
        name: str, description: str, model: type[_A], work: Callable[[Workspace, _A, int], str], *, read_only: bool
    ) -> Tool:
        async def call(arguments: _A) -> Json:
            try:
                return await to_thread(work, workspace, arguments, page_bytes)
            except OSError as error:
                raise ToolError(f"{arguments.path}: {error.strerror}.") from None
            except ValueError:
                raise ToolError("The path or content holds a character that is not allowed.") from None

        return built_in_tool(name, f"{description} {reach}", model, call, read_only=read_only)

    return [
        tool("read_file", "Read a UTF-8 text file.", _Read, _read, read_only=True),
        tool(
            "write_file",
            "Create or replace a text file, and the directories above it.",
            _Write,
            _write,
            read_only=False,
        ),
        tool("list_files", "List a directory. Directories end in '/'.", _List, _list, read_only=True),
    ]


def _read(workspace: Workspace, arguments: _Read, page_bytes: int) -> str:
    with workspace.open(arguments.path, os.O_RDONLY) as descriptor:
        size = _regular_size(descriptor, arguments.path)
        data = os.pread(descriptor, page_bytes, arguments.offset)
    end = arguments.offset + len(data)
    decoder = codecs.getincrementaldecoder("utf-8" if arguments.offset else "utf-8-sig")()
    try:
        text = decoder.decode(data, final=end >= size)
    except UnicodeDecodeError:
        text = None
    if text is None or "\x00" in text:
        raise ToolError(f"{arguments.path} is not UTF-8 text, or the offset is inside a character.")
    if end >= size:
        return text
    unfinished_character = decoder.getstate()[0]
    return f"{text}\n[The file has {size} bytes. Go on with offset {end - len(unfinished_character)}.]"


def _write(workspace: Workspace, arguments: _Write, page_bytes: int) -> str:
    data = arguments.content.encode()
    with workspace.open(arguments.path, os.O_WRONLY | os.O_CREAT) as descriptor:
        _regular_size(descriptor, arguments.path)
        with os.fdopen(descriptor, "wb", closefd=False) as file:
            file.write(data)
            file.truncate()
    return f"Wrote {len(data)} bytes to {arguments.path}."


def _list(workspace: Workspace, arguments: _List, page_bytes: int) -> str:
    with workspace.open(arguments.path, os.O_RDONLY | os.O_DIRECTORY) as descriptor, os.scandir(descriptor) as entries:
        names = (entry.name + "/" * entry.is_dir(follow_symlinks=False) for entry in entries)
        rest = heapq.nsmallest(arguments.offset + _LISTED_ENTRIES + 1, names)[arguments.offset :]
    page: list[str] = []
    for name in rest:
        page_bytes -= len(os.fsencode(name)) + 1
        if page and (page_bytes < 0 or len(page) == _LISTED_ENTRIES):
            page.append(f"[There are more. Go on with offset {arguments.offset + len(page)}.]")
            break
        page.append(name)
    return "\n".join(page) or "[No entries.]"


def _regular_size(descriptor: int, path: str) -> int:
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        raise ToolError(f"{path} is not a regular file.")
    return status.st_size
