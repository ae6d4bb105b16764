"""The HTTP client for Groq, whose SDK takes only the older httpx.

Groq checks a model's tool calls itself, and reports a wrong one as an error in the stream. pydantic-ai swallows that
error, so that it looks like a stream that broke off. This client raises it first.
"""

from collections.abc import AsyncIterator
from contextlib import suppress

import httpx

from gql_server.engine.providers.failures import http_failure
from gql_server.engine.providers.history import parse_json


def groq_client(seconds: float) -> httpx.AsyncClient:
    async def check_body(response: httpx.Response) -> None:
        if isinstance(response.stream, httpx.AsyncByteStream):
            key = response.request.headers.get("Authorization", "").removeprefix("Bearer ")
            response.stream = _CheckedBody(response.stream, [key])

    return httpx.AsyncClient(
        timeout=httpx.Timeout(seconds, connect=10),
        headers={"Accept-Encoding": "identity"},
        event_hooks={"response": [check_body]},
    )


class _CheckedBody(httpx.AsyncByteStream):
    def __init__(self, body: httpx.AsyncByteStream, secrets: list[str]) -> None:
        self._body = body
        self._secrets = secrets

    async def __aiter__(self) -> AsyncIterator[bytes]:
        rest = b""
        async for chunk in self._body:
            *lines, rest = (rest + chunk).split(b"\n")
            for line in lines:
                if line.startswith(b"data:") and b"tool_use_failed" in line:
                    with suppress(ValueError):
                        if error := parse_json(line.removeprefix(b"data:")).get("error"):
                            raise http_failure("groq", 400, error, self._secrets)
            yield chunk

    async def aclose(self) -> None:
        await self._body.aclose()
