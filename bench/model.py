"""A scripted model behind OpenAI's chat completions, as a process of its own. The user's message is the script.

`instant` gets one chunk. `pause` gets the same at once, and the end a little later. `paced N` gets N tokens at 30 a
second, each of which spells the time at which it was due. `repeat N TEXT` gets the text N times, in a chunk each, and
`call NAME` a call of that tool. `say TEXT` gets the text. `work N` gets a call of a tool, and that tool's result gets
what `instant` does, but only if the request holds all of the real agent and N earlier turns. A message that is too
long to be a script gets what `instant` does.
"""

import asyncio
import itertools
import sys
import time
from typing import Any, cast

import httptools
import orjson
import uvloop

from bench import shop

REPLY = "Scripted reply."
TOKENS_PER_SECOND = 30
LONGEST_SCRIPT = 5_000
# Four hex digits of milliseconds keep a token as short as a real one.
_CLOCK_WRAP = 0x10000
_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def age_of(token: str) -> float:
    return (time.monotonic() * 1000 - int(token, 16)) % _CLOCK_WRAP / 1000


def _event(data: bytes) -> bytes:
    return b"%x\r\ndata: %s\n\n\r\n" % (len(data) + 8, data)


def _chunk(delta: dict[str, Any], finish: str | None = None) -> bytes:
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 0, "model": "scripted"}
    return _event(orjson.dumps({**head, "choices": [choice]}))


_WHOLE = _chunk({"role": "assistant", "content": REPLY})
# The format is as long as the four digits that replace it.
_TOKEN = _chunk({"content": " %04x"})
_END = _chunk({}, "stop") + _event(b"[DONE]") + b"0\r\n\r\n"
_CALL_NUMBERS = itertools.count()
_DESCRIPTIONS = {name: tool.__doc__ for name, tool in shop.TOOLS.items()}
_SHORTEST_EARLIER_MESSAGE = 190


def _call(name: str, arguments: str) -> bytes:
    function = {"name": name, "arguments": arguments}
    call = {"index": 0, "id": f"call_{next(_CALL_NUMBERS)}", "type": "function", "function": function}
    return _HEAD + _chunk({"role": "assistant", "tool_calls": [call]}) + _END


def _is_whole(request: dict[str, Any], earlier_turns: int) -> bool:
    """Whether the server has sent the real agent's instructions and tools, and the earlier turns."""
    instructions, *said = request["messages"]
    functions = [tool["function"] for tool in request.get("tools", ())]
    earlier = [one["role"] for one in said if len(one.get("content") or "") >= _SHORTEST_EARLIER_MESSAGE]
    return (
        shop.INSTRUCTIONS in instructions["content"]
        and {function["name"]: function["description"] for function in functions} == _DESCRIPTIONS
        and all(function["parameters"]["properties"].keys() == {"order", "reason", "limit"} for function in functions)
        and earlier == ["user", "assistant"] * earlier_turns
    )


class Completions(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._parser = httptools.HttpRequestParser(cast(Any, self))
        self._body = bytearray()

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, chunk: bytes) -> None:
        self._body += chunk

    def on_message_complete(self) -> None:
        if not self._body:  # a question about its window
            self._write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
            return
        request, self._body = orjson.loads(self._body), bytearray()
        messages = request["messages"]
        has_result = messages[-1]["content"] == shop.RESULT
        script = messages[-3 if has_result else -1]["content"]
        match script.split(maxsplit=2) if len(script) <= LONGEST_SCRIPT else ["instant"]:
            case ["instant"]:
                self._write(_HEAD + _WHOLE + _END)
            case ["pause"]:
                self._write(_HEAD + _WHOLE)
                asyncio.get_running_loop().call_later(0.1, self._write, _END)
            case ["paced", count]:
                self._write(_HEAD)
                self._pace(int(count), time.monotonic())
            case ["repeat", count, text]:
                self._write(_HEAD + _chunk({"content": text}) * int(count) + _END)
            case ["call", name]:
                self._write(_call(name, "{}"))
            case ["say", *words]:
                self._write(_HEAD + _chunk({"role": "assistant", "content": " ".join(words)}) + _END)
            case ["work", count] if _is_whole(request, int(count)):
                self._write(_HEAD + _WHOLE + _END if has_result else _call("look_up_7", '{"order": "A1"}'))
            case _:
                self._write(b"HTTP/1.1 400 Unknown script or incomplete prompt\r\nContent-Length: 0\r\n\r\n")

    def _pace(self, left: int, due: float) -> None:
        self._write(_TOKEN % (int(due * 1000) % _CLOCK_WRAP) if left else _END)
        if left:
            due += 1 / TOKENS_PER_SECOND
            # The loop's timers can fire a millisecond early.
            asyncio.get_running_loop().call_later(due - time.monotonic() + 0.002, self._pace, left - 1, due)

    def _write(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)


async def _serve(port: int) -> None:
    server = await asyncio.get_running_loop().create_server(Completions, "127.0.0.1", port, backlog=2048)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(_serve(int(sys.argv[1])))
