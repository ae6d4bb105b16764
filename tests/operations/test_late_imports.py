"""Libraries that are imported at their first use."""

import asyncio
import sys
from importlib import import_module

from gql_server.base.late_imports import run_importing
from gql_server.testing.waiting import eventually


async def test_two_runs_can_enter_a_slow_library_by_different_modules_at_once(tmp_path, monkeypatch):
    (package := tmp_path / "slow_sdk").mkdir()
    (package / "__init__.py").write_text("import time; time.sleep(0.3); VERSION = 1; from .client import Client")
    (package / "client.py").write_text("from slow_sdk import VERSION\nclass Client: ...")
    monkeypatch.syspath_prepend(tmp_path)

    whole = asyncio.create_task(run_importing(import_module, "slow_sdk"))
    await eventually(lambda: "slow_sdk" in sys.modules)
    client = await run_importing(import_module, "slow_sdk.client")
    assert (await whole).Client is client.Client
