"""Finds a program on the machine, else installs conda-forge's build of it into a cache."""

import asyncio
import fcntl
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import platformdirs

from gql_server.base.errors import StartupError

COMPLETE = ".complete"


def cache_dir() -> Path:
    if chosen := os.environ.get("GQL_CACHE_DIR"):
        return Path(chosen).absolute()
    # Postgres runs under another account than root's, which cannot enter root's home.
    return Path("/var/cache/gql-server") if os.geteuid() == 0 else platformdirs.user_cache_path("gql-server")


def find(name: str, also_in: Iterable[Path] = ()) -> Iterator[Path]:
    """Every copy of the program: on PATH, in the given directories, then among those installed here before."""
    installed = (marker.parent / "bin" for marker in sorted(cache_dir().glob(f"*/{COMPLETE}"), reverse=True))
    for directory in (*map(Path, os.get_exec_path()), *also_in, *installed):
        if program := shutil.which(name, path=directory):
            yield Path(program).absolute()


def find_or_install(name: str, spec: str, usable: Callable[[Path], bool] = lambda _: True) -> Path:
    """Finds a usable copy of the program, or installs one. `spec` is a conda match spec, such as "nodejs=22"."""
    return next(filter(usable, find(name)), None) or install(spec) / name


def install(spec: str, *plugins: str) -> Path:
    """Returns the directory that holds the package's programs. `plugins` are installed beside it."""
    # The prefix is baked into the binaries, so they are installed in place, and a marker says that it went through.
    prefix = cache_dir() / re.sub(r"[^\w.]+", "-", " ".join([spec, *plugins])).strip("-")
    umask = os.umask(0o022)
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with (prefix.parent / f"{prefix.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (prefix / COMPLETE).exists():
                print(f"Fetching {spec} from conda-forge into {prefix}. This happens once.", file=sys.stderr)
                shutil.rmtree(prefix, ignore_errors=True)
                # In a thread, because the caller's may have an event loop running.
                with ThreadPoolExecutor() as thread:
                    thread.submit(asyncio.run, _solve_and_install([spec, *plugins], prefix)).result()
                (prefix / COMPLETE).touch()
    except Exception as error:  # rattler's errors have no common base
        cause = " ".join(str(error).split())
        raise StartupError(
            f"Cannot install {spec} from conda-forge into {prefix}: {cause}. Install it on this machine instead."
        ) from None
    finally:
        os.umask(umask)
    return prefix / "bin"


async def _solve_and_install(specs: list[str], prefix: Path) -> None:
    import rattler

    downloads = prefix.parent / "downloads"
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads / "index", show_progress=True),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=True)
