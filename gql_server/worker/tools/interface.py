"""A tool that the server calls on a model's behalf."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from gql_server.values import Json
from gql_server.worker.providers.interface import ToolSpec


class ToolError(Exception):
    """The call failed. The message is the result that the model sees."""


@dataclass(frozen=True, slots=True)
class Tool:
    spec: ToolSpec
    # The entry of the agent's `tools` that brought it: its own name, or its tool server's.
    source: str
    call: Callable[[dict[str, Json]], Awaitable[Json]]
    # What its tool server calls it, where the model has to call it something else.
    original_name: str | None = None

    def is_among(self, names: list[str]) -> bool:
        """For `approvalTools`: a tool that was renamed after a clash must not slip past its approval."""
        return any(name in names for name in (self.spec.name, self.source, self.original_name))
