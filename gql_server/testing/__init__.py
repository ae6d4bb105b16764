"""A kit for testing agents: a running server, a scripted model and a user. `plugin` offers them to pytest as fixtures.

pytest imports this package wherever gql-server is installed, so names are imported at their first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gql_server.testing.model import Drop, Finish, Gate, HttpError, Reasoning, ScriptedModel, ToolCall, Usage
    from gql_server.testing.server import Server

__all__ = ["Drop", "Finish", "Gate", "HttpError", "Reasoning", "ScriptedModel", "Server", "ToolCall", "Usage"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{'server' if name == 'Server' else 'model'}"), name)
