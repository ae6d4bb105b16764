"""A scripted model: a real HTTP server that streams OpenAI chat completions, and refuses what a strict one would.

A reply is a list of steps. A `str` is one text delta, a `dict` a raw chunk, `bytes` go out as they are, and a number
is a pause in seconds. The other steps are the classes below.
"""

import asyncio
import inspect
import json
import uuid
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self, get_args, get_origin

from gql_server.testing.rules import check_chat_completions
from gql_server.testing.waiting import eventually

Json = dict[str, Any]


@dataclass
class Reasoning:
    text: str


@dataclass
class ToolCall:
    name: str
    # A string is sent as it is, valid JSON or not.
    arguments: Json | str = field(default_factory=dict)
    id: str | None = None


def call_piece(text: str, name: str | None = None) -> Json:
    """A step that adds text to a call's arguments. With a name, it begins the call."""
    opening = {"id": f"call_{uuid.uuid4().hex[:12]}", "type": "function"} if name else {}
    piece = {"index": 0, **opening, "function": {"arguments": text} | ({"name": name} if name else {})}
    return {"choices": [{"index": 0, "delta": {"tool_calls": [piece]}, "finish_reason": None}]}


@dataclass
class Until:
    """Holds a stream until `check` gives something true."""

    check: Callable[[], object]


@dataclass
class Usage:
    input_tokens: int = 10
    output_tokens: int = 5


@dataclass
class Finish:
    reason: str


@dataclass
class HttpError:
    """The only step of its reply, gates and pauses aside."""

    status: int
    message: str = "scripted failure"
    retry_after: float | str | None = None
    code: str | None = None


class Drop:
    """Cuts the connection."""


class _Flag:
    """Unlike an asyncio.Event, it can be set and awaited in any thread."""

    def __init__(self) -> None:
        self.future = Future[None]()
        # So that a waiter who is cancelled does not cancel it.
        self.future.set_running_or_notify_cancel()

    def set(self) -> None:
        with suppress(InvalidStateError):
            self.future.set_result(None)

    async def wait(self) -> None:
        if not self.future.done():
            await asyncio.wrap_future(self.future)


class Gate:
    """Holds a stream until released. One that is never released is a stall."""

    def __init__(self) -> None:
        self.arrivals = 0
        self._reached = _Flag()
        self._released = _Flag()

    async def reached(self) -> None:
        await asyncio.wait_for(self._reached.wait(), 30)

    def block_until_reached(self) -> None:
        self._reached.future.result(30)

    def release(self) -> None:
        self._released.set()

    async def hold(self) -> None:
        self.arrivals += 1
        self._reached.set()
        await self._released.wait()


Step = str | bytes | float | Json | Reasoning | ToolCall | Until | Usage | Finish | HttpError | Drop | Gate
_STEP_TYPES = (int, *(get_origin(kind) or kind for kind in get_args(Step)))
Reply = str | Iterable[Step]


@dataclass
class Request:
    """What the model was asked."""

    path: str
    headers: dict[str, str]
    body: Json
    # Set if the client went away before the reply's end.
    disconnected: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def messages(self) -> list[Json]:
        return list(self.body["messages"])

    @property
    def turns(self) -> list[tuple[str, str]]:
        """The prompt as (role, text) pairs."""
        return [(message["role"], _text(message.get("content"))) for message in self.messages]

    @property
    def last_user_text(self) -> str:
        """Messages that follow each other arrive as the paragraphs of one, and this is the last."""
        return next(text for role, text in reversed(self.turns) if role == "user").rpartition("\n\n")[2]

    @property
    def tool_names(self) -> list[str]:
        return [tool["function"]["name"] for tool in self.body.get("tools", [])]


def _text(content: list[Json] | str | None) -> str:
    return "".join(part.get("text", "") for part in content) if isinstance(content, list) else content or ""


def _repeat(request: Request) -> Reply:
    return ["Reply to: ", request.last_user_text]


class ScriptedModel:
    """Answers with the queued replies in turn, then with `script(request)`, which may be async."""

    def __init__(self) -> None:
        self.requests: list[Request] = []
        # How many answers it has sent to their end, with their usage.
        self.finished = 0
        self.script: Callable[[Request], Reply | Awaitable[Reply]] = _repeat
        self._replies = deque[Reply]()
        self._handlers = set[asyncio.Task[Any]]()

    def reply(self, *steps: Step) -> None:
        """Queues the answer to one request."""
        for step in steps:
            if not isinstance(step, _STEP_TYPES):
                raise TypeError(f"{step!r} is no step. Pass each as an argument, as in reply('Hi', ToolCall('hours')).")
        self._replies.append(steps)

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_server(self._handle, "127.0.0.1", 0, backlog=2048)
        self.base_url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}/v1"
        self.provider = {"kind": "openai", "base_url": self.base_url}
        return self

    async def __aexit__(self, *_: object) -> None:
        self._server.close()
        for handler in self._handlers:
            handler.cancel()
        await asyncio.gather(*self._handlers)

    async def _handle(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        handler = asyncio.current_task()
        assert handler
        self._handlers.add(handler)
        with suppress(asyncio.CancelledError, asyncio.IncompleteReadError, ConnectionError):
            try:
                await self._exchange(reader, writer)
            finally:
                writer.close()
        self._handlers.discard(handler)

    async def _exchange(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        start, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
        if start.startswith("GET"):  # it states no window
            return _Stream(writer, "").refuse(HttpError(404, "Not found"))
        request = Request(
            start.split()[1], headers, json.loads(await reader.readexactly(int(headers["content-length"])))
        )
        self.requests.append(request)
        answer = asyncio.create_task(self._answer(request, writer))
        hang_up = asyncio.create_task(reader.read())
        try:
            await asyncio.wait([answer, hang_up], return_when=asyncio.FIRST_COMPLETED)
            if not answer.done() or isinstance(answer.exception(), ConnectionError):
                request.disconnected.set()
            else:
                answer.result()
        finally:
            answer.cancel()
            hang_up.cancel()
            await asyncio.gather(answer, hang_up, return_exceptions=True)
        return None

    async def _answer(self, request: Request, writer: asyncio.StreamWriter) -> None:
        try:
            check_chat_completions(request.body)
        except AssertionError as broken:
            return _Stream(writer, "").refuse(HttpError(400, str(broken)))
        steps = self._replies.popleft() if self._replies else self.script(request)
        if inspect.isawaitable(steps):
            steps = await steps
        stream = _Stream(writer, request.body["model"])
        for step in [steps] if isinstance(steps, str) else steps:
            match step:
                case Gate():
                    await step.hold()
                case Until():
                    await eventually(step.check)
                case int() | float():
                    await asyncio.sleep(step)
                case HttpError():
                    return stream.refuse(step)
                case Drop():
                    return None
                case _:
                    stream.send(step)
                    await writer.drain()
        self.finished += 1
        return stream.end()


class _Stream:
    def __init__(self, writer: asyncio.StreamWriter, model: str) -> None:
        self._writer = writer
        self._envelope = {"id": f"chat-{uuid.uuid4()}", "object": "chat.completion.chunk", "created": 1, "model": model}
        self._begun = False
        self._tool_calls = 0
        self._usage = Usage()
        self._finish: str | None = None

    def send(self, step: Step) -> None:
        match step:
            case str():
                self._delta({"content": step})
            case Reasoning():
                self._delta({"reasoning_content": step.text})
            case ToolCall():
                self._tool_call(step)
            case Usage():
                self._usage = step
            case Finish():
                self._finish = step.reason
            case dict():
                self._write(f"data: {json.dumps(self._envelope | step)}\n\n".encode())
            case bytes():
                self._write(step)
            case _:
                raise TypeError(f"not a step: {step!r}")

    def end(self) -> None:
        self._delta({}, self._finish or ("tool_calls" if self._tool_calls else "stop"))
        read, written = self._usage.input_tokens, self._usage.output_tokens
        usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
        self.send({"choices": [], "usage": usage})
        self._write(b"data: [DONE]\n\n")
        self._write(b"")

    def refuse(self, error: HttpError) -> None:
        body = json.dumps({"error": {"message": error.message, "type": "error", "code": error.code}}).encode()
        headers = {"Content-Type": "application/json", "Content-Length": len(body)}
        if error.retry_after is not None:
            headers["Retry-After"] = error.retry_after
        self._head(error.status, headers)
        self._writer.write(body)

    def _tool_call(self, call: ToolCall) -> None:
        arguments = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
        half = len(arguments) // 2
        opening = {"id": call.id or f"call_{uuid.uuid4().hex[:12]}", "type": "function"}
        for piece in (
            opening | {"function": {"name": call.name, "arguments": arguments[:half]}},
            {"function": {"arguments": arguments[half:]}},
        ):
            self._delta({"tool_calls": [{"index": self._tool_calls, **piece}]})
        self._tool_calls += 1

    def _delta(self, delta: Json, finish_reason: str | None = None) -> None:
        delta = delta if self._begun else {"role": "assistant", **delta}
        self.send({"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})

    def _write(self, data: bytes) -> None:
        if not self._begun:
            self._head(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        self._writer.write(b"%x\r\n%s\r\n" % (len(data), data))

    def _head(self, status: int, headers: Mapping[str, object]) -> None:
        self._begun = True
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self._writer.write(f"HTTP/1.1 {status} Scripted\r\nConnection: close\r\n{lines}\r\n".encode())
