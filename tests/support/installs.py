"""The package, built and installed away from the checkout, as a user has it."""

import fcntl
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
UV = Path(sys.executable).with_name("uv")
PINNED = "--constraint=constraints.txt"


def run(*command, cwd=ROOT):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def made_once(tmp_path_factory, name, make):
    """A directory that `make` has filled. Of the workers of one run, the first does it, and the others wait."""
    base = tmp_path_factory.getbasetemp()
    directory = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    with directory.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not directory.with_suffix(".done").exists():
            make(directory)
            directory.with_suffix(".done").touch()
    return directory


def build_wheel(directory):
    run(UV, "build", "--wheel", "--python", sys.executable, "--out-dir", directory)


def install(venv, *requirements):
    run(UV, "venv", "--clear", "--python", sys.executable, venv)
    run(UV, "pip", "install", "--python", venv, PINNED, *requirements)
