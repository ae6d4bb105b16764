"""Gives an owner their account at a tool server, and lets the runs that wait for it go on."""

import importlib
from contextlib import suppress
from functools import partial

from gql_server.base.errors import BadInput, Forbidden, NotFound
from gql_server.base.late_imports import run_importing
from gql_server.base.scope import Scope
from gql_server.catalog.credentials.rows import Credential, Slot
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.interrupts import close_if_pending
from gql_server.conversations.runs.rows import InterruptStatus
from gql_server.conversations.sessions.inputs import check_label


async def store_token(backend: Backend, scope: Scope, owner: str | None, server: str, token: str) -> Credential:
    """Stores a token for a tool server, and resumes the runs that wait for it. A user stores only their own."""
    if not (owner := scope.owner if owner is None else owner):
        raise BadInput("A tool server's token belongs to one user. Name them as owner.", field="owner")
    if scope.owner not in (None, owner):
        raise Forbidden("Only an admin can store another owner's token.", field="owner")
    check_label(owner, "owner")
    credential = await backend.credentials.set(Slot(scope.tenant, owner, "TOOL_SERVER", server), token)
    await _end_waits(backend, credential.slot, has_account=True)
    return credential


async def finish_sign_in(backend: Backend, scope: Scope, callback_url: str) -> Credential:
    # In a thread, because the SDK takes a second to import.
    await run_importing(importlib.import_module, "gql_server.catalog.credentials.oauth")
    from gql_server.catalog.credentials import oauth

    return await oauth.finish_sign_in(backend.credentials, scope, callback_url, partial(_end_waits, backend))


async def _end_waits(backend: Backend, slot: Slot, has_account: bool) -> None:
    status: InterruptStatus = "RESOLVED" if has_account else "CANCELLED"
    sql = """SELECT id FROM interrupts WHERE tenant_id = $1 AND owner = $2 AND created_at > '-infinity'
    AND status = 'PENDING' AND kind = 'AUTHORIZATION' AND request ->> 'toolServer' = $3"""
    for (id,) in await backend.db.fetch(sql, slot.tenant, slot.owner, slot.name):
        with suppress(NotFound):
            await close_if_pending(backend, Scope.admin(slot.tenant), id, status)
