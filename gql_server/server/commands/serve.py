"""The commands that keep running: `serve` and `worker`.

The server's modules are imported on use, so that the other commands start quickly.
"""

import ipaddress
import logging
import os
import socket
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING

import click

from gql_server.base.config import Settings
from gql_server.base.config_file import check_api_needs, check_worker_needs
from gql_server.base.errors import StartupError
from gql_server.server.commands.banner import banner
from gql_server.server.commands.database import DatabaseTarget, database_options, option
from gql_server.server.ops.logs import configure_logs
from gql_server.storage.db.embedded import host_database, hosted_url

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from gql_server.server.ops.service import Service

logger = logging.getLogger(__name__)

PORT = click.IntRange(0, 65535)


def log_options(command: Callable[..., None]) -> Callable[..., None]:
    log_format = option(
        "--log-format", type=click.Choice(["text", "json"], False), default="text", help="How to write log lines."
    )
    log_level = option(
        "--log-level",
        type=click.Choice(["debug", "info", "warning", "error"], False),
        default="info",
        help="debug adds the text of exceptions, which may quote messages.",
    )
    return log_format(log_level(command))


@click.command()
@option("--host", default="127.0.0.1", help="The address to listen on. Any but loopback turns on --require-auth.")
@option("--port", type=PORT, default=8000, help="The port to listen on; 0 picks a free one.")
@option(
    "--model", default="echo", metavar="PROVIDER:NAME", help="The model of a tenant's first agent, when it is made."
)
@option("--no-worker", is_flag=True, help="Serve the API only, and leave runs to `gql-server worker`.")
@option("--require-auth", is_flag=True, help="Refuse callers without an API key or a JWT.")
@option("--metrics-port", type=PORT, help="A second port for /metrics, /healthz and /readyz, without authentication.")
@option(
    "--processes",
    type=click.IntRange(1, 64),
    default=1,
    help="How many processes share the port. Each further one has the next metrics port.",
)
@database_options
@log_options
def serve(
    target: DatabaseTarget,
    host: str,
    port: int,
    model: str,
    no_worker: bool,
    require_auth: bool,
    metrics_port: int | None,
    processes: int,
    log_format: str,
    log_level: str,
) -> None:
    """Run the API, the console and a worker."""
    configure_logs(log_format, log_level)
    check_api_needs(target.config)
    if not no_worker:
        check_worker_needs(target.config)

    from gql_server.server.ops.http_server import bind

    with ExitStack() as stack:
        url = target.database_url or stack.enter_context(host_database(target.data_dir))
        listener = stack.enter_context(bind(host, port, "--port"))
        # Port 0 stays 0, so that each process gets a free one.
        ports = [metrics_port and metrics_port + number for number in range(processes)]
        metrics, *more_metrics = (
            None if each is None else stack.enter_context(bind(host, each, "--metrics-port")) for each in ports
        )
        settings = Settings(
            database_url=url,
            listen_url=target.listen_url,
            config=target.config,
            model=model,
            worker=not no_worker,
            secret_key=target.secret_key(),
            require_auth=require_auth or not ipaddress.ip_address(listener.getsockname()[0]).is_loopback,
        )

        from gql_server.server.app import create_app
        from gql_server.server.ops.process import limit_wait_for_threads, run_until_signalled

        app = create_app(settings)
        service: Service = app.state.service

        async def announce() -> None:
            if log_format == "json":
                logger.info("gql-server is ready at %s", _url(listener))
            else:
                click.echo(await banner(service.backend, target, _url(listener)))
            if metrics:
                logger.info("Metrics are at %s/metrics", _url(metrics))

        siblings = [partial(_serve_beside, settings, listener, own, log_format, log_level) for own in more_metrics]
        run_until_signalled(service, {listener: app, **_health_app(service, metrics)}, announce, siblings)
    limit_wait_for_threads()


def _serve_beside(
    settings: Settings, listener: socket.socket, metrics: socket.socket | None, log_format: str, log_level: str
) -> None:
    """A further process of `serve`."""
    configure_logs(log_format, log_level)

    from gql_server.server.app import create_app
    from gql_server.server.ops.process import limit_wait_for_threads, run_until_signalled

    async def announce() -> None:
        logger.info(
            "Process %s is ready%s", os.getpid(), f", with metrics at {_url(metrics)}/metrics" if metrics else ""
        )

    app = create_app(settings)
    run_until_signalled(app.state.service, {listener: app, **_health_app(app.state.service, metrics)}, announce)
    limit_wait_for_threads()


@click.command()
@option("--host", default="127.0.0.1", help="The address of --metrics-port.")
@option("--metrics-port", type=PORT, help="A port for /metrics, /healthz and /readyz, without authentication.")
@database_options
@log_options
def worker(target: DatabaseTarget, host: str, metrics_port: int | None, log_format: str, log_level: str) -> None:
    """Run agents, without serving the API."""
    configure_logs(log_format, log_level)
    check_worker_needs(target.config)
    url = target.database_url or hosted_url(target.data_dir)
    if not url:
        raise StartupError(f"No server is running on {target.data_dir}. Start one first, or give --database-url.")

    from gql_server.server.ops.http_server import bind
    from gql_server.server.ops.process import limit_wait_for_threads, run_until_signalled
    from gql_server.server.ops.service import Service

    service = Service(
        Settings(database_url=url, listen_url=target.listen_url, config=target.config, secret_key=target.secret_key())
    )
    metrics = None if metrics_port is None else bind(host, metrics_port, "--metrics-port")

    async def announce() -> None:
        logger.info("The worker is ready%s", f" at {_url(metrics)}" if metrics else "")

    run_until_signalled(service, _health_app(service, metrics), announce)
    limit_wait_for_threads()


def _health_app(service: "Service", listener: socket.socket | None) -> "dict[socket.socket, ASGIApp]":
    from starlette.applications import Starlette

    from gql_server.server.ops.health import health_routes

    return {listener: Starlette(routes=health_routes(service))} if listener else {}


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
