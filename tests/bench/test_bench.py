"""The benchmark writes straight into the product's tables, so a migration can break it."""

import sys
from pathlib import Path

import pytest

from tests.support.processes import run_command


@pytest.mark.slow
async def test_a_row_runs_and_reports():
    arguments = ["-m", "bench", "--quick", "--no-peers", "page", "transcript"]
    finished = await run_command(*arguments, command=sys.executable, cwd=Path(__file__).parents[2])
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.count("\n| gql-server | ") == 2
