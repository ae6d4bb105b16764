"""Turns what went wrong with a provider into a `RunFailure` that its session's owner may read."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress

import orjson

from gql_server.base.errors import RunFailure, misconfigured
from gql_server.base.values import Json
from gql_server.engine.providers.interface import ContextOverflow, PromptRejected, ToolCallRejected

_OVERFLOW = re.compile(
    r"exceeds? (the )?(available |model's |maximum )*context|exceed_context_size|context size has been exceeded"
    r"|maximum (context|model) length|context[_ ]length[_ ]exceeded|reduce the length of the (messages|input)"
    r"|(prompt|input) is too long|input token count.{0,40}exceeds",
    re.IGNORECASE,
)
# Google and xAI refuse a key with HTTP 400.
_WRONG_KEY = re.compile(r"API_KEY_INVALID|API key (not valid|expired)|Incorrect API key")
# OpenRouter's 404 for a model that takes no such file.
_NO_SUCH_INPUT = re.compile(r"support (image|file) input")
_URL_SECRETS = re.compile(r"(?<=://)[^/\s]*@|(?<=[?&])[\w.-]+=[^\s&\"']+")
_DETAIL_LENGTH = 500


def unavailable(provider: str, cause: str, retry_after: float | None = None) -> RunFailure:
    return RunFailure("PROVIDER_UNAVAILABLE", f"Provider '{provider}' {cause}", transient=True, retry_after=retry_after)


def cut_short(provider: str) -> RunFailure:
    return unavailable(provider, "ended its stream before the reply was finished.")


def filtered(provider: str) -> RunFailure:
    return RunFailure("PROVIDER_REJECTED", f"Provider '{provider}' stopped the reply with its content filter.")


def agent_error(provider: str, cause: str) -> RunFailure:
    return RunFailure("AGENT_ERROR", f"Provider '{provider}' failed: {cause}")


def read_key(variable: str, needed_by: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not key:
        raise misconfigured(f"{needed_by} needs a key. Set {variable} in the server's environment and restart it.")
    if not (key.isascii() and key.isprintable()):
        raise misconfigured(f"{variable} holds a line break or another character that no key has.")
    return key


def mask(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, "***")
    return text


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """One short line, without the secrets or a URL's credentials."""
    return _URL_SECRETS.sub("", " ".join(mask(text, secrets)[: 4 * _DETAIL_LENGTH].split()))[:_DETAIL_LENGTH]


def http_failure(
    provider: str, status: int, body: Json, secrets: Iterable[str] = (), retry_after: float | None = None
) -> RunFailure:
    cause = f"answered HTTP {status}: {redact(_detail(body), secrets) or 'no reason given'}"
    message = f"Provider '{provider}' {cause}"
    if status in (401, 403) or (status == 400 and _WRONG_KEY.search(str(body))):
        return RunFailure("PROVIDER_AUTH", message)
    if status == 429:
        if "insufficient_quota" in str(body):
            return RunFailure("PROVIDER_REJECTED", message)
        return RunFailure("RATE_LIMITED", message, transient=True, retry_after=retry_after)
    # Whatever it says: a busy llama.cpp reports a full context with a 500, however short the prompt is.
    # Groq's 498 says that its flex tier is full.
    if status >= 500 or status in (408, 409, 498):
        return unavailable(provider, cause, retry_after)
    if "tool_use_failed" in str(body):
        return ToolCallRejected(message)
    if status == 413 or _OVERFLOW.search(str(body)):
        return ContextOverflow(message)
    if status in (400, 415, 422) or _NO_SUCH_INPUT.search(str(body)):
        return PromptRejected(message)
    return RunFailure("PROVIDER_REJECTED", message)


def _detail(body: Json) -> str:
    match body:
        case {"error": inner} | {"message": inner} | {"detail": inner} | [inner]:
            return _detail(inner)
        case str() if body.startswith("{"):
            with suppress(ValueError):
                return _detail(orjson.loads(body))
    return "" if body is None else str(body)
