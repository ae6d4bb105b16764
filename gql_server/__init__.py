"""The public Python API. Everything else in this package may change in any release.

Names are imported at their first use, so that the commands start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gql_server.base.config import Settings
    from gql_server.base.config_file import load_config
    from gql_server.base.errors import RunFailure, ToolError
    from gql_server.catalog.guards.interface import AskOwner, AskStaff, Block, GuardInput, Retry, Rewrite
    from gql_server.engine.providers.interface import Reasoning, ToolFinished, ToolStarted, Usage
    from gql_server.engine.providers.python.turn import Turn
    from gql_server.engine.tools.interface import Pending, ToolContext
    from gql_server.engine.tools.tool_files import ToolFile
    from gql_server.server.app import create_app

__all__ = [
    "AskOwner",
    "AskStaff",
    "Block",
    "GuardInput",
    "Pending",
    "Reasoning",
    "Retry",
    "Rewrite",
    "RunFailure",
    "Settings",
    "ToolContext",
    "ToolError",
    "ToolFile",
    "ToolFinished",
    "ToolStarted",
    "Turn",
    "Usage",
    "create_app",
    "load_config",
]

_HOMES = {
    **dict.fromkeys(["AskOwner", "AskStaff", "Block", "GuardInput", "Retry", "Rewrite"], "catalog.guards.interface"),
    "create_app": "server.app",
    "Settings": "base.config",
    "load_config": "base.config_file",
    "RunFailure": "base.errors",
    "ToolError": "base.errors",
    "Pending": "engine.tools.interface",
    "ToolContext": "engine.tools.interface",
    "ToolFile": "engine.tools.tool_files",
    "Turn": "engine.providers.python.turn",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'engine.providers.interface')}"), name)
