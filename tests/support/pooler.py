"""A real PgBouncer in transaction mode."""

import os
import pwd
import socket
import subprocess
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from gql_server.testing.waiting import eventually
from tests.support.programs import pgbouncer


@asynccontextmanager
async def transaction_pooler(database_url, pool_size=5, round_robin=False):
    """Yields the URL of the same database through the pooler."""
    assert pgbouncer(), "This test needs PgBouncer; `make test` installs it."
    parts = urlsplit(database_url)
    [socket_dir] = parse_qs(parts.query)["host"]
    account = pwd.getpwuid(Path(socket_dir).stat().st_uid)
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        os.chown(directory, account.pw_uid, account.pw_gid)
        ini = Path(directory, "pgbouncer.ini")
        ini.write_text(
            f"[databases]\n* = host={socket_dir} port=5432 user=postgres\n"
            f"[pgbouncer]\nunix_socket_dir = {directory}\nlisten_port = 6432\nauth_type = any\n"
            f"pool_mode = transaction\ndefault_pool_size = {pool_size}\nmax_client_conn = 500\n"
            f"server_round_robin = {int(round_robin)}\n"
        )
        user = ["--user", account.pw_name] if os.geteuid() == 0 else []
        with subprocess.Popen([pgbouncer(), "--quiet", *user, ini]) as process:
            try:
                await eventually(lambda: _accepts(f"{directory}/.s.PGSQL.6432"))
                yield f"postgresql://postgres@{parts.path}?host={directory}&port=6432"
            finally:
                process.kill()


def _accepts(path):
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(path) == 0
