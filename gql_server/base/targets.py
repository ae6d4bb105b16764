"""Imports the operator's own code, which the configuration names as "module:attribute"."""

import pkgutil
import sys
from pathlib import Path
from typing import Any


def import_target(target: str, directory: Path) -> Any:
    """Imports "module:attribute". The module may be installed, or lie in `directory`."""
    if str(directory) not in sys.path:
        sys.path.append(str(directory))
    return pkgutil.resolve_name(target)
