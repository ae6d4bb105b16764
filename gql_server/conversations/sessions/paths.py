"""The directories that a session may be granted."""

import os
from pathlib import Path

from gql_server.base.config import Config
from gql_server.base.errors import BadInput, Forbidden
from gql_server.base.scope import Scope


def checked_paths(config: Config, scope: Scope, paths: list[str]) -> list[str]:
    """The paths without symlinks or `..`, if each lies under a configured root."""
    if paths and not scope.is_admin:
        raise Forbidden("Only an admin can grant paths.", field="accessiblePaths")
    roots = [os.path.realpath(root) for root in config.files.roots]
    resolved = [os.path.realpath(path) for path in paths]
    for path, real in zip(paths, resolved, strict=True):
        if not Path(path).is_absolute() or not any(Path(real).is_relative_to(root) for root in roots):
            raise BadInput(
                f"{path[:200]!r} is no absolute path under files.roots in the server's configuration.",
                field="accessiblePaths",
            )
    return list(dict.fromkeys(resolved))
