"""How a tool call in progress puts a question to the session's owner."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

from gql_server.base.values import Json


@dataclass(frozen=True, slots=True)
class UserAnswer:
    action: Literal["accept", "decline", "cancel"]
    # The values of an accepted form.
    content: dict[str, Json] | None = None


@dataclass
class AnswerRequired(Exception):
    """The call has ended unfinished. The run parks, and any worker makes it again once the question is answered."""

    request: dict[str, Json]
    # What the tool needs in order to go on. It is stored, and nobody is shown it.
    continuation: Json


@dataclass(frozen=True, slots=True)
class Asker:
    # Asks, and waits on this worker with the call still open. The call's time limit stands still meanwhile.
    ask: Callable[[dict[str, Json]], Awaitable[UserAnswer]]
    # If the call is being made again after `AnswerRequired`: the continuation, and the answer.
    resumed: tuple[Json, UserAnswer] | None


# Set for the task that makes a call within a turn. Elsewhere there is nobody to ask.
ASKER: ContextVar[Asker | None] = ContextVar("asker", default=None)
