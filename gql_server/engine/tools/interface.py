"""A tool that the server calls on a model's behalf."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import asdict, dataclass, field
from typing import Self

from gql_server.base.config import CallRules
from gql_server.base.values import Json
from gql_server.conversations.runs.callers import RunCaller
from gql_server.engine.providers.interface import ToolSpec
from gql_server.engine.tools.progress import ProgressJudge, report_progress
from gql_server.engine.tools.session_access import ListedFile, current_access
from gql_server.engine.tools.tool_files import ToolFile

_USUAL_RULES = CallRules()


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolContext(RunCaller):
    """Who a tool is called for. It comes from the server, never from the model. Later versions may add fields."""

    # Unique to this call, and the same after an approval or a restart, so it can serve as an idempotency key.
    call_id: str

    def report_progress(self, fraction: float | None = None, message: str | None = None) -> None:
        """Tells subscribers how far the call has come, from 0 to 1. It returns at once, in any thread."""
        report_progress(self.call_id, fraction, message)

    async def list_files(self) -> list[ListedFile]:
        """The files of the conversation, newest first."""
        return await current_access().list_files()

    async def read_file(self, name_or_id: str) -> ToolFile:
        """One of `list_files`. Raises `ToolError` for any other."""
        return await current_access().read_file(name_or_id)

    async def read_state(self) -> Json:
        """The session's present state. Its owner can put anything there."""
        return await current_access().read_state()

    async def patch_state(self, patch: Json) -> Json:
        """Applies a JSON Patch to the session's state, and returns the new state. Raises `ToolError` if it can't."""
        return await current_access().patch_state(patch)

    @classmethod
    def of(cls, caller: RunCaller, call_id: str) -> Self:
        """A deep copy, so that a tool that changes its context changes no other's."""
        return cls(**asdict(caller), call_id=call_id)


class Pending:
    """A function returns this to leave its call pending, until `completeToolCall` ends it or its time is up."""


class LeftPending(Exception):
    """The function returned `Pending`."""


class ToolServerDown(Exception):
    """A tool server can't be used at present. The text says why, for the operator."""


@dataclass
class SignInRequired(Exception):
    """The call was not made, and waits until its owner has an account at this tool server."""

    server: str
    # The link to sign in at, and how long it works.
    url: str | None = None
    seconds: float | None = None


@dataclass(frozen=True, slots=True)
class ToolResult:
    # What clients read.
    value: Json
    # What the model reads, if that is something else.
    text: str = ""
    # One without a name is named after the tool.
    files: tuple[ToolFile, ...] = ()


async def _accept(arguments: dict[str, Json], context: ToolContext) -> None:
    pass


@dataclass(frozen=True, slots=True)
class Tool:
    spec: ToolSpec
    # The entry of the agent's `tools` that brought it: its own name, or its tool server's.
    source: str
    call: Callable[[dict[str, Json], ToolContext], Awaitable[ToolResult]]
    # Raises the `ToolError` with which `call` would refuse these arguments, and does nothing else.
    check: Callable[[dict[str, Json], ToolContext], Awaitable[None]] = field(default=_accept, kw_only=True)
    # Its server's name for it, and what it would be called with and without a clash.
    other_names: tuple[str, ...] = ()
    # What its server tells models about the use of its tools.
    server_instructions: str = ""
    # It changes nothing, so a call of it may be repeated. Any other tool acts.
    read_only: bool = False
    rules: CallRules = _USUAL_RULES
    # Its function may return `Pending`.
    ends_outside: bool = False
    # False while its server is down. No model is offered it then, but its name stays taken and its approval binds.
    is_available: bool = True
    # It only asks the owner to sign in to its server, and so needs no approval.
    is_sign_in: bool = False
    # Set if its agent has guards.
    judge_progress: ProgressJudge | None = None

    @property
    def names(self) -> set[str]:
        return {self.spec.name, self.source, *self.other_names}

    def is_among(self, names: Collection[str]) -> bool:
        """Whether it goes by any of these names, so that no clash of names lets it slip past its approval."""
        return not (self.is_sign_in or self.names.isdisjoint(names))
