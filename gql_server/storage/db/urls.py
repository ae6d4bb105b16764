"""Reads a database URL as psql and Prisma do.

asyncpg knows some of libpq's parameters, and sends any other to the server as a setting, which then refuses it.
"""

import asyncio
import logging
import re
import ssl
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import cycle
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import asyncpg

from gql_server.base.errors import StartupError
from gql_server.storage.db.pool import Connection

logger = logging.getLogger(__name__)

# What asyncpg cannot do. Each has the values that ask for nothing.
_DEMANDS = {
    "channel_binding": ("disable", "prefer"),
    "gssdelegation": ("0",),
    "gssencmode": ("disable", "prefer"),
    "load_balance_hosts": ("disable",),
    "min_protocol_version": ("3.0",),
    "replication": ("0", "false", "no", "off"),
    "require_auth": (),
    "requirepeer": (),
    "requiressl": ("0",),
    "sslaccept": ("accept_invalid_certs",),
    "sslcertmode": ("allow",),
    "sslcrldir": (),
    "sslidentity": (),
    "sslsni": ("1",),
}
_VERIFY = "To be sure of the server's identity, use sslmode=verify-full with sslrootcert=system or a file."
_ADVICE = {"channel_binding": _VERIFY, "sslaccept": _VERIFY, "requiressl": "Use sslmode=require."}
# Tuning for other clients: libpq, Prisma, and Supabase's mark on its URLs.
_WITHOUT_EFFECT = re.compile(
    "keepalives.*|tcp_user_timeout|sslcompression|client_encoding|max_protocol_version"
    "|connection_limit|pool_timeout|socket_timeout|statement_cache_size|max_(idle_)?connection_lifetime|supa"
)
_KEYWORD = re.compile(r"\s*(\w+)\s*=\s*(?:'((?:\\.|[^'\\])*)'|((?:\\.|[^\s'\\])*))\s*")
_HOST_LIST = re.compile(r"(?P<before>\w+://(?:[^@/]*@)?)(?P<hosts>[^/]*,[^/]*)(?P<after>.*)")
_ASK_AGAIN_SECONDS = 0.25


@dataclass(frozen=True, slots=True)
class DatabaseUrl:
    # One for each host, with only what asyncpg understands.
    dsns: tuple[str, ...]
    connect_seconds: int | None
    # Where our tables are to be.
    schema: str | None
    # The URL says so. Most poolers are detected without that.
    behind_pooler: bool


@cache
def parse_url(url: str) -> DatabaseUrl:
    base, parameters = _split(url)
    for name, harmless in _DEMANDS.items():
        if (value := parameters.pop(name, None)) not in (None, *harmless):
            advice = _ADVICE.get(name, "")
            raise StartupError(
                f"The database URL has {name}={value}, which gql-server cannot provide. Remove it. {advice}".strip()
            )
    if unused := [name for name in parameters if _WITHOUT_EFFECT.fullmatch(name)]:
        logger.warning("These parameters of the database URL have no effect on gql-server: %s.", ", ".join(unused))
        parameters = {name: value for name, value in parameters.items() if name not in unused}
    if name := parameters.pop("fallback_application_name", ""):
        parameters.setdefault("application_name", name)
    if address := parameters.pop("hostaddr", ""):
        if "host" in parameters or urlsplit(base).hostname:
            raise StartupError("The database URL has both a host and hostaddr. gql-server can use only one of them.")
        parameters["host"] = address
    _find_certificates(parameters)

    seconds = parameters.pop("connect_timeout", "0")
    if not re.fullmatch(r"-?[0-9]+", seconds):
        raise StartupError("connect_timeout in the database URL must be a whole number of seconds.")
    schema, behind_pooler = parameters.pop("schema", "public"), parameters.pop("pgbouncer", "") == "true"
    return DatabaseUrl(
        _dsn_for_each_host(base, parameters),
        int(seconds) if int(seconds) > 0 else None,
        # Prisma writes `public` unasked, and means the app's own tables by it.
        None if schema == "public" else schema,
        behind_pooler,
    )


async def connect(url: str, **options: Any) -> Connection:
    """The URL's `connect_timeout` takes the place of the caller's `timeout`."""
    parsed = parse_url(url)
    if parsed.connect_seconds:
        options["timeout"] = parsed.connect_seconds
    attempt = partial(asyncpg.connect, **options)
    connection: Connection = await (attempt(*parsed.dsns) if len(parsed.dsns) == 1 else _first_of(parsed.dsns, attempt))
    return connection


async def _first_of(dsns: tuple[str, ...], attempt: Callable[[str], Awaitable[Connection]]) -> Connection:
    """Asks all hosts at once, because asyncpg would spend all of its time on a first one that is silent.

    While any is silent, those that declined are asked again: one of them is about to be promoted.
    """
    failures: dict[str, Exception] = {}

    async def ask(dsn: str) -> Connection:
        while True:
            try:
                return await attempt(dsn)
            except Exception as failure:
                failures[dsn] = failure
            if len(failures) == len(dsns):
                # Such as a wrong password, which says more than a host that is down.
                raise max(failures.values(), key=lambda failure: isinstance(failure, asyncpg.PostgresError))
            await asyncio.sleep(_ASK_AGAIN_SECONDS)

    tasks, first = [asyncio.create_task(ask(dsn)) for dsn in dsns], None
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        first = min(done, key=lambda task: task.exception() is not None)
        return first.result()
    finally:
        for task in tasks:
            if task is not first:
                task.cancel()
                task.add_done_callback(_close_unused)


def _close_unused(task: asyncio.Task[Connection]) -> None:
    if not task.cancelled() and not task.exception():
        task.result().terminate()


def _dsn_for_each_host(base: str, parameters: dict[str, str]) -> tuple[str, ...]:
    """Of several hosts only the primary will do, unless the URL says otherwise."""
    hosts, ports = parameters.get("host", "").split(","), parameters.get("port", "").split(",")
    if listed := _HOST_LIST.fullmatch(base):
        each = [(listed["before"] + host + listed["after"], parameters) for host in listed["hosts"].split(",")]
    elif len(hosts) > 1:
        if len(ports) not in (1, len(hosts)):
            raise StartupError(f"The database URL has {len(hosts)} hosts and {len(ports)} ports.")
        each = [(base, parameters | {"host": host, "port": port}) for host, port in zip(hosts, cycle(ports))]
    else:
        return (f"{base}?{urlencode(parameters)}",)
    primary = {"target_session_attrs": "read-write"}
    return tuple(dict.fromkeys(f"{base}?{urlencode(primary | parameters)}" for base, parameters in each))


def _split(url: str) -> tuple[str, dict[str, str]]:
    """psql also takes keywords, as in `host=db dbname=gql`."""
    if not _KEYWORD.match(url):
        base, _, query = url.partition("?")
        return base, dict(parse_qsl(query, strict_parsing=True))
    if _KEYWORD.sub("", url):
        raise StartupError("The database URL must be postgresql://..., or pairs such as host=db dbname=gql.")
    pairs = {name: re.sub(r"\\(.)", r"\1", quoted or bare) for name, quoted, bare in _KEYWORD.findall(url)}
    return "postgresql://", {name: value for name, value in pairs.items() if value}


def _find_certificates(parameters: dict[str, str]) -> None:
    if parameters.get("sslrootcert") == "system":
        # Anyone can get a certificate from a public authority, so it proves nothing without its name.
        if parameters.setdefault("sslmode", "verify-full") != "verify-full":
            raise StartupError("sslrootcert=system in the database URL needs sslmode=verify-full.")
        if not (bundle := ssl.get_default_verify_paths().cafile):
            raise StartupError("sslrootcert=system finds no certificates on this machine. Set SSL_CERT_FILE.")
        parameters["sslrootcert"] = bundle
    if parameters.get("sslmode") in ("require", "verify-ca", "verify-full"):
        for name in ("sslrootcert", "sslcert", "sslkey", "sslcrl"):
            if name in parameters and not Path(parameters[name]).is_file():
                raise StartupError(f"{name} in the database URL names no file: {parameters[name]}")
