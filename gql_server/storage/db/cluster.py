"""Runs Postgres's own programs on a directory of data."""

import os
import pwd
import re
import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from gql_server.base import programs
from gql_server.base.errors import StartupError
from gql_server.storage.db.migrate import OLDEST_POSTGRES

FETCHED_MAJOR = 17
SOCKET_NAME = ".s.PGSQL.5432"
# Where packages keep the server's programs, off PATH: Debian, Red Hat, Homebrew, Postgres.app.
PACKAGE_DIRS = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql@*/bin",
    "Applications/Postgres.app/Contents/Versions/*/bin",
)
# Asks Postgres for a fast shutdown once stdin closes, which it does however the parent ends.
# A background job loses stdin, so the watcher reads it as descriptor 2; the higher ones are Postgres's.
SUPERVISOR = """
socket_dir=$1; shift
"$@" & postgres=$!
exec 2<&0
{ read -r _ <&2; while kill -INT $postgres 2>/dev/null; do sleep 0.1; done; } &
watcher=$!
wait $postgres
kill $watcher 2>/dev/null
rm -rf "$socket_dir"
"""


def socket_url(socket_dir: Path, database: str = "postgres") -> str:
    return f"postgresql://postgres@/{database}?host={quote(str(socket_dir))}&port=5432&sslmode=disable"


class Cluster:
    """Listens only on a Unix socket, in a directory that no other account can enter."""

    def __init__(self, directory: Path, settings: Mapping[str, str] | None = None) -> None:
        self.directory = directory
        self.log = directory.with_suffix(".log")
        # Not beside the data nor under TMPDIR, because a socket's path holds about 100 bytes.
        self.socket_dir = Path(f"/tmp/gql-server-{secrets.token_hex(8)}")
        self.url = socket_url(self.socket_dir)
        self._settings = settings or {}
        self._account = _account_for(directory)
        self.bin_dir = self._find_programs()
        self._supervisor: subprocess.Popen[bytes] | None = None

    @property
    def is_running(self) -> bool:
        return self._supervisor is not None and self._supervisor.poll() is None

    def start(self, *inherited_fds: int) -> None:
        self.stop()
        if not (self.directory / "PG_VERSION").exists():
            self._create()
        self.socket_dir.mkdir(0o700)
        self._hand_over(self.socket_dir)
        settings = {
            "listen_addresses": "",
            "port": "5432",
            "log_checkpoints": "off",
            "unix_socket_directories": str(self.socket_dir),
            # The log must not hold what users wrote.
            "log_error_verbosity": "terse",
            "log_min_error_statement": "panic",
            **self._settings,
        }
        options = [f"--{name}={value}" for name, value in settings.items()]
        with _reachable(self.directory) as (path, fd), self.log.open("ab") as log:
            logged_before = log.tell()
            self._supervisor = subprocess.Popen(
                ["/bin/sh", "-c", SUPERVISOR, "sh", self.socket_dir, self.bin_dir / "postgres", "-D", path, *options],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=(fd, *inherited_fds),
                # Out of reach of Ctrl-C, so that runs can still be stored while they drain.
                start_new_session=True,
                **self._process_options(),
            )
        while self._run(self.bin_dir / "pg_isready", "-d", self.url).returncode:
            if not self.is_running:
                self.stop()
                causes = re.findall(
                    r"(?:FATAL|PANIC): +(.*)", self.log.read_bytes()[logged_before:].decode(errors="replace")
                )
                raise StartupError(f"Postgres did not start: {causes[0] if causes else 'it exited'}. See {self.log}.")
            time.sleep(0.02)

    def stop(self) -> None:
        if self._supervisor:
            self._supervisor.communicate()
            self._supervisor = None

    def _create(self) -> None:
        # Made aside and renamed, so that an interrupted first start leaves no half-made data.
        draft = self.directory.with_suffix(".new")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(0o700)
        self._hand_over(draft)
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", f"--locale={_utf8_locale()}"]
        if self._settings.get("fsync") == "off":
            options.append("--no-sync")
        with _reachable(draft) as (path, fd):
            initdb = self._run(self.bin_dir / "initdb", *options, path, pass_fds=(fd,))
        if initdb.returncode:
            raise StartupError(f"Cannot create a database in {self.directory}: {' '.join(initdb.stderr.split())}")
        draft.rename(self.directory)

    def _find_programs(self) -> Path:
        package_dirs = [directory for pattern in PACKAGE_DIRS for directory in Path("/").glob(pattern)]
        found: dict[int, Path] = {}
        for program in programs.find("postgres", package_dirs):
            bin_dir = program.resolve().parent
            with suppress(OSError):
                version = re.search(r"\) (\d+)", self._run(bin_dir / "postgres", "--version").stdout)
                if version and int(version[1]) >= OLDEST_POSTGRES:
                    found.setdefault(int(version[1]), bin_dir)
        newest = max(found, default=FETCHED_MAJOR)
        version_file = self.directory / "PG_VERSION"
        wanted = version_file.read_text().strip() if version_file.exists() else str(newest)
        if wanted.isdecimal() and int(wanted) in found:
            return found[int(wanted)]
        if wanted == str(FETCHED_MAJOR):
            return programs.install(f"postgresql={FETCHED_MAJOR}")
        raise StartupError(
            f"The data in {self.directory} is from Postgres {wanted}, but this machine has Postgres {newest}. "
            f"Put the programs of Postgres {wanted} on PATH, or choose another --data-dir."
        )

    def _run(self, *command: str | Path, pass_fds: tuple[int, ...] = ()) -> subprocess.CompletedProcess[str]:
        return subprocess.run(command, capture_output=True, text=True, pass_fds=pass_fds, **self._process_options())

    def _process_options(self) -> dict[str, Any]:
        # Nothing of our environment: it holds model keys, and PG* variables meant for another server.
        options: dict[str, Any] = {"cwd": "/", "env": {"PATH": os.defpath, "LC_ALL": "C"}}
        if self._account:
            options |= {"user": self._account[0], "group": self._account[1], "extra_groups": []}
        return options

    def _hand_over(self, directory: Path) -> None:
        if self._account:
            os.chown(directory, *self._account)


def _account_for(directory: Path) -> tuple[int, int] | None:
    """Postgres refuses to run as root. The user and group that it runs as then."""
    if os.geteuid() != 0:
        return None
    if directory.exists() and (status := directory.stat()).st_uid != 0:
        return status.st_uid, status.st_gid
    try:
        account = pwd.getpwnam("postgres")
    except KeyError:
        account = pwd.getpwnam("nobody")
    # Data that root copied or restored belongs to root.
    if (directory / "PG_VERSION").exists():
        for path in (directory, *directory.rglob("*")):
            os.chown(path, account.pw_uid, account.pw_gid, follow_symlinks=False)
    return account.pw_uid, account.pw_gid


@contextmanager
def _reachable(directory: Path) -> Iterator[tuple[str, int]]:
    """A path to the directory, and the descriptor behind it, that work even where its parents are closed to others."""
    fd = os.open(directory, os.O_RDONLY)
    try:
        yield (f"/proc/self/fd/{fd}" if os.geteuid() == 0 and sys.platform == "linux" else str(directory)), fd
    finally:
        os.close(fd)


def _utf8_locale() -> str:
    """Under plain "C", Postgres knows the letter case of ASCII only."""
    return "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"
