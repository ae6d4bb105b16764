"""A tool that the server calls on a model's behalf."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from gql_server.providers.interface import ToolSpec
from gql_server.values import Json


@dataclass(frozen=True, slots=True)
class Tool:
    spec: ToolSpec
    # The entry of the agent's `tools` that brought it: its own name, or its tool server's.
    source: str
    call: Callable[[dict[str, Json]], Awaitable[Json]]
    # Its server's name for it, and what it would be called with and without a clash.
    other_names: tuple[str, ...] = ()

    def is_among(self, names: list[str]) -> bool:
        """For `approvalTools`: a tool must not slip past its approval when a clash of names begins or ends."""
        return any(name in names for name in (self.spec.name, self.source, *self.other_names))
