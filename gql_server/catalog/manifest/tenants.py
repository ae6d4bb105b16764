"""Makes a tenant when it is first met, with what `tenants.manifest` declares."""

from datetime import datetime

from gql_server.base.config import Config
from gql_server.base.values import new_id
from gql_server.catalog.agents.store import create_tenant, ensure_tenant
from gql_server.catalog.audit.changes import unaudited
from gql_server.catalog.manifest.applying import apply_manifest, rehearsal
from gql_server.catalog.manifest.reading import load_manifest
from gql_server.storage.db.database import Database


async def provision_tenant(db: Database, config: Config, tenant: str, model: str) -> None:
    """Does nothing if the tenant exists. Raises StartupError if the manifest is faulty, and then makes no tenant."""
    with unaudited():
        await _provision(db, config, tenant, model)


async def _provision(db: Database, config: Config, tenant: str, model: str) -> None:
    if not config.tenants.manifest:
        await ensure_tenant(db, tenant, model)
    elif not await db.fetch("SELECT FROM tenants WHERE id = $1", tenant):
        loaded = await load_manifest(config.tenants.manifest, config)
        async with db.transaction() as tx:
            if await create_tenant(tx, tenant, model):
                await apply_manifest(tx, config, tenant, loaded)


async def list_tenants(db: Database) -> dict[str, datetime]:
    """When each tenant was made, in the order of their names."""
    records = await db.fetch("SELECT id, created_at FROM tenants ORDER BY id")
    return {record["id"]: record["created_at"] for record in records}


async def check_tenant_manifest(db: Database, config: Config, model: str) -> None:
    """Tries the manifest on a tenant that is never committed, so that a mistake stops the start and not a sign-in."""
    if config.tenants.manifest:
        loaded = await load_manifest(config.tenants.manifest, config)
        async with rehearsal(db) as tx:
            await create_tenant(tx, tenant := new_id(), model)
            await apply_manifest(tx, config, tenant, loaded)
