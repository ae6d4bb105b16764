"""Puts the web pages and the migrations into the wheel."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BuildHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # Installers hide a build's output, so the Makefile runs this step itself, in view.
        if not os.environ.get("PAGES_BUILT_LATER"):
            subprocess.run([sys.executable, Path(self.root, "web/build.py")], check=True)
        # An editable install reads them from the checkout.
        if version == "standard":
            build_data["force_include"]["migrations"] = "gql_server/migrations"
