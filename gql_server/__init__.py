"""The public Python API. Everything else in this package may change in any release.

Names are imported at their first use, so that the commands start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gql_server.app import create_app
    from gql_server.config import Settings
    from gql_server.config_file import load_config
    from gql_server.errors import RunFailure, ToolError
    from gql_server.providers.interface import Reasoning, ToolFinished, ToolStarted, Usage
    from gql_server.providers.python.turn import Turn
    from gql_server.tools.interface import ToolContext

__all__ = [
    "Reasoning",
    "RunFailure",
    "Settings",
    "ToolContext",
    "ToolError",
    "ToolFinished",
    "ToolStarted",
    "Turn",
    "Usage",
    "create_app",
    "load_config",
]

_HOMES = {
    "create_app": "app",
    "Settings": "config",
    "load_config": "config_file",
    "RunFailure": "errors",
    "ToolError": "errors",
    "ToolContext": "tools.interface",
    "Turn": "providers.python.turn",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'providers.interface')}"), name)
