"""The embedded Postgres of a data directory, and which process runs it."""

import fcntl
import itertools
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import platformdirs

from gql_server.base.errors import StartupError
from gql_server.storage.db.cluster import SOCKET_NAME, Cluster, socket_url

logger = logging.getLogger(__name__)

PATIENCE_SECONDS = 3


def default_data_dir() -> Path:
    return platformdirs.user_data_path("gql-server")


@contextmanager
def host_database(data_dir: Path) -> Iterator[str]:
    """For `serve`: runs Postgres, and lets other commands use it. Yields its URL."""
    with _open_lock(data_dir, "serve.lock") as serve_lock, _open_lock(data_dir, "postgres.lock") as postgres_lock:
        if not _try_lock(serve_lock):
            raise StartupError(f"Another gql-server is using {data_dir}. Stop it, or choose another --data-dir.")
        for _ in _waiting(data_dir):
            if _try_lock(postgres_lock):
                break
        with _running(data_dir, postgres_lock) as cluster, _kept_alive(cluster, postgres_lock):
            link = data_dir / "socket"
            link.symlink_to(cluster.socket_dir)
            try:
                yield cluster.url
            finally:
                link.unlink(missing_ok=True)


@contextmanager
def visit_database(data_dir: Path) -> Iterator[str]:
    """For a short command: uses the Postgres of a running `serve`, else runs it meanwhile. Yields its URL."""
    with _open_lock(data_dir, "postgres.lock") as lock:
        for _ in _waiting(data_dir):
            if _try_lock(lock):
                with _running(data_dir, lock) as cluster:
                    yield cluster.url
                return
            if url := hosted_url(data_dir):
                yield url
                return


def hosted_url(data_dir: Path) -> str | None:
    link = data_dir.absolute() / "socket"
    if not (link / SOCKET_NAME).exists():
        return None
    # The link outlasts a restart of `serve`, but may be too long for a socket's address.
    return socket_url(link if len(bytes(link / SOCKET_NAME)) < 100 else link.readlink())


@contextmanager
def _running(data_dir: Path, lock: IO[str]) -> Iterator[Cluster]:
    with ExitStack() as stack:
        try:
            (data_dir / "socket").unlink(missing_ok=True)
            cluster = Cluster(data_dir.absolute() / "postgres")
            stack.callback(cluster.stop)
            # Postgres inherits the lock, so that a start right after a kill waits for the old one to end.
            cluster.start(lock.fileno())
        except OSError as error:
            raise StartupError(f"Cannot run Postgres on {data_dir}: {error}") from None
        yield cluster


@contextmanager
def _kept_alive(cluster: Cluster, lock: IO[str]) -> Iterator[None]:
    done = threading.Event()

    def watch() -> None:
        while not done.wait(1):
            if not cluster.is_running:
                logger.warning("The embedded Postgres has ended. Starting it again; see %s", cluster.log)
                try:
                    cluster.start(lock.fileno())
                except (StartupError, OSError) as error:
                    logger.error("%s", error)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def _waiting(data_dir: Path) -> Iterator[None]:
    """Yields for ever, with a pause between, and says why if that takes long."""
    for tenths in itertools.count():
        yield
        if tenths == PATIENCE_SECONDS * 10:
            logger.warning("Waiting for another gql-server command to finish with %s", data_dir)
        time.sleep(0.1)


def _open_lock(data_dir: Path, name: str) -> IO[str]:
    try:
        data_dir.mkdir(0o700, parents=True, exist_ok=True)
        return (data_dir / name).open("w")
    except OSError as error:
        raise StartupError(f"Cannot use {data_dir} for data: {error.strerror}. Choose another --data-dir.") from None


def _try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
