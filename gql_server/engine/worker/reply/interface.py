"""A run's reply, as the agent loop sees it."""

from typing import Protocol

from gql_server.base.values import Json
from gql_server.conversations.runs.leases import Action
from gql_server.conversations.sessions.parts import Part, ToolCallPart
from gql_server.conversations.sessions.rows import Message
from gql_server.engine.providers.interface import Answer, ProviderEvent
from gql_server.engine.worker.reply.findings import Finding


class Reply(Protocol):
    """Changes are made in memory, and stored in the background or by a commit, which can raise `LeaseLost`."""

    @property
    def message_id(self) -> str: ...

    @property
    def parts(self) -> list[Part]: ...

    @property
    def finished_steps(self) -> int: ...

    @property
    def provider_state(self) -> Json: ...

    @property
    def answers(self) -> list[Answer]:
        """The answers to an outside agent's questions, for its next request."""

    @property
    def has_questions(self) -> bool:
        """Whether an outside agent has asked something that the run must park for."""

    @property
    def needs_another_step(self) -> bool: ...

    @property
    def session_has_waiting_runs(self) -> bool:
        """Whether runs waited behind this one, at the last commit."""

    async def record(self, event: ProviderEvent) -> None: ...

    def finish_step(self) -> None:
        """Adds the calls that the model asked for as parts. A retry keeps all that is finished and committed."""

    async def withdraw_parts(self, kept: int) -> None:
        """Takes back the answer under way: its requested calls, and the parts from position `kept` on."""

    def add_file(self, file_id: str, name: str, call: ToolCallPart) -> None: ...

    def mark_changed(self, part: Part) -> None: ...

    def add_finding(self, finding: Finding) -> None:
        """Has it stored by the next commit, so that it costs no transaction of its own."""

    async def commit(self, action: Action | None = None) -> None:
        """Stores every change, and runs the action in the same transaction."""

    async def commit_if_needed(self) -> None:
        """Stores changed parts, and finished model calls so that the budgets know of them."""

    def stored_message(self) -> Message:
        """Gives the message to a commit's action, with copies of its parts so that the commit can be repeated."""
