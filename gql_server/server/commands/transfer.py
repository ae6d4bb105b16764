"""`gql-server import` and `gql-server export`."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from tempfile import TemporaryFile
from typing import IO

import click

from gql_server.base.errors import StartupError
from gql_server.base.scope import DEFAULT_TENANT, Scope
from gql_server.base.tasks import background
from gql_server.catalog.agents.checks import check_model
from gql_server.catalog.audit.reads import AuditedReader
from gql_server.catalog.auth.keys import check_name
from gql_server.catalog.manifest.tenants import provision_tenant
from gql_server.conversations.transfer.exporting import DEFAULT_FORMAT, FORMATS, open_export
from gql_server.conversations.transfer.importing import open_import
from gql_server.server.commands.database import DatabaseTarget, database_options, operator, option

_tenant_option = option("--tenant", default=DEFAULT_TENANT, help="The tenant that the sessions belong to.")


@asynccontextmanager
async def _showing_progress(verb: str, state: Callable[[], tuple[int, int]]) -> AsyncIterator[Callable[[str], None]]:
    """A bar on a terminal, else a line every few seconds. Gives a function that prints above it."""
    # Here, so that the other commands start sooner.
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    bar = Progress(console=console, transient=True, redirect_stdout=False)

    async def follow() -> None:
        task = bar.add_task(verb)
        while True:
            await asyncio.sleep(0.2 if console.is_terminal else 2)
            done, total = state()
            bar.update(task, completed=done, total=total)
            if not console.is_terminal:
                console.print(f"{verb}: {done / max(total, 1):.0%}")

    with bar if console.is_terminal else ExitStack():
        async with background(follow()):
            yield console.print


@click.command("import")
@click.argument("file", type=click.File("rb"))
@_tenant_option
@option("--owner", help="The user who owns the sessions, in place of any that the file names.")
@option("--agent", metavar="HANDLE", help="Answers in sessions that name no agent of the tenant.  [default: default]")
@option("--model", default="echo", help="The model of the default agent, if the tenant is new.")
@database_options
def import_command(
    target: DatabaseTarget, file: IO[bytes], tenant: str, owner: str | None, agent: str | None, model: str
) -> None:
    """Import conversations from a JSONL, JSON or zip file, or from stdin with -.

    The file may hold OpenAI chats, ShareGPT, an export of ChatGPT, Claude or gql-server, or Nexus's event logs.
    Exits with 1 if any conversation was left out.
    """
    check_name(tenant, "--tenant")
    check_model(target.config, model)

    async def run(file: IO[bytes]) -> bool:
        async with target.backend() as backend:
            await provision_tenant(backend.db, backend.config, tenant, model)
            importing = await open_import(backend, Scope.admin(tenant), owner, agent)
            done = importing.progress
            async with _showing_progress("Importing", lambda: (done.bytes, done.total_bytes)) as tell:
                async for notice in importing.run(file):
                    tell(f"{notice.type}: line {notice.line}: {notice.message}")
        click.echo(
            f"Conversations: {done.imported} imported, {done.skipped} already there, {done.failed} left out. "
            f"Messages: {done.messages} imported."
        )
        return not done.failed

    with ExitStack() as stack:
        if not file.seekable():
            spool = stack.enter_context(TemporaryFile())
            shutil.copyfileobj(file, spool)
            file = spool
        if not asyncio.run(run(file)):
            raise SystemExit(1)


@click.command("export")
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True), default="-")
@_tenant_option
@option("--format", type=click.Choice(list(FORMATS)), default=DEFAULT_FORMAT, help="Only gql-server keeps everything.")
@option("--session", "sessions", metavar="ID", multiple=True, help="Only this session. It can be repeated.")
@option("--owner", help="Only this user's sessions.")
@database_options
def export_command(
    target: DatabaseTarget, file: str, tenant: str, format: str, sessions: tuple[str, ...], owner: str | None
) -> None:
    """Export sessions to a JSONL file, or to stdout."""

    async def run() -> None:
        async with target.backend() as backend:
            export = await open_export(
                backend, Scope.admin(tenant), AuditedReader(operator(), None), format, sessions, owner
            )
            try:
                with click.open_file(file, "wb") as output:
                    async with _showing_progress("Exporting", lambda: (export.done, export.total)):
                        async for chunk in export.chunks():
                            output.write(chunk)
            except OSError as error:
                raise StartupError(f"Cannot write the export: {error}") from None
        click.echo(f"Sessions: {export.done} exported.", err=True)

    asyncio.run(run())
