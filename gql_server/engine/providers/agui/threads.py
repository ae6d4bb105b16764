"""Chooses the `threadId` of a request.

An agent such as LangGraph's keeps a copy of each thread, and only ever adds to it. So a thread goes on only while the
transcript is the one that it holds, extended. After anything else a new one begins, with the whole transcript.
"""

from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import Literal

import orjson

from gql_server.base.values import new_id, storable_text
from gql_server.conversations.sessions.parts import joined_text
from gql_server.engine.providers.history import in_words
from gql_server.engine.providers.interface import Request


@dataclass(frozen=True, slots=True)
class AgentThread:
    id: str
    # A thread that stays "running" was cut off, so nobody knows what it holds. A "waiting" one has interrupts.
    status: Literal["new", "running", "waiting", "finished"] = "new"
    # The number of messages that it holds, and their digest.
    length: int = 0
    digest: str = ""


@dataclass(frozen=True, slots=True)
class ThreadChoice:
    thread: AgentThread
    # The request answers the thread's interrupts.
    resumes: bool = False
    # The thread holds something that the transcript has lost, so it ends with this run.
    is_stale: bool = False


def choose_thread(request: Request) -> ThreadChoice:
    if request.thread is None:
        # A run that was parked before threads were stored waits on the session's id.
        return ThreadChoice(AgentThread(request.session_id if request.answers else new_id()), bool(request.answers))
    thread = AgentThread(**request.thread)
    is_extended = thread.status == "new" or thread.digest == _digest(_texts(request)[: thread.length])
    if request.answers and thread.status in ("new", "waiting"):
        return ThreadChoice(thread, resumes=True, is_stale=not is_extended)
    return ThreadChoice(thread if is_extended and thread.status in ("new", "finished") else AgentThread(new_id()))


def thread_after(choice: ThreadChoice, request: Request, written: str, *, waits: bool) -> AgentThread:
    """The thread when the agent has finished the request, in which it added `written` to the reply."""
    texts = dict(_texts(request))
    texts[request.reply_id] = texts.get(request.reply_id, "") + storable_text(written)
    digest = "" if choice.is_stale else _digest(list(texts.items()))
    return replace(choice.thread, status="waiting" if waits else "finished", length=len(texts), digest=digest)


def _texts(request: Request) -> list[tuple[str, str]]:
    return [
        (message.id, str((joined_text if message.role == "ASSISTANT" else in_words)(message.parts)))
        for message in request.history
    ]


def _digest(texts: list[tuple[str, str]]) -> str:
    return blake2b(orjson.dumps(texts), digest_size=16).hexdigest()
