"""Which Postgres schema holds our tables, in a database that an app may share, and who is kept out of them."""

import logging
from collections.abc import Iterable

from gql_server.storage.db.pool import Connection

logger = logging.getLogger(__name__)

LEDGER = "gql_server_migrations"
OWN_SCHEMA = "gql_server"
# Supabase grants these every new table in `public`, and serves them to browsers through its REST API.
_WEB_ROLES = ["anon", "authenticated"]

_GRANTS = """
    SELECT DISTINCT class.oid::regclass::text AS name, role.oid::regrole::text AS role,
        pg_has_role(class.relowner, 'USAGE') AS is_ours
    FROM pg_class class, aclexplode(class.relacl) acl, pg_roles role
    WHERE class.relname = ANY($1) AND role.oid = acl.grantee AND role.rolname = ANY($2) AND role.oid <> class.relowner
        AND class.relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = to_regclass($3))
"""


def quote(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


async def find_schema(connection: Connection, named: str | None) -> str | None:
    """Our schema, quoted for SQL; None if the connection's own search path will do. `named` is the URL's."""
    [(first, on_path, in_own_schema)] = await connection.fetch(
        """SELECT current_schema(), bool_or(schemaname = ANY(current_schemas(false))), bool_or(schemaname = $2)
        FROM pg_tables WHERE tablename = $1""",
        LEDGER,
        OWN_SCHEMA,
    )
    schema = named or (OWN_SCHEMA if in_own_schema and not on_path else None)
    return quote(schema) if schema and schema != first else None


async def enter_schema(connection: Connection, schema: str | None) -> None:
    """Until the end of the transaction, which is as long as a pooler keeps a setting."""
    if schema:
        await connection.execute(f"SET LOCAL search_path = {schema}")


async def make_schema(connection: Connection, named: str | None) -> None:
    """Enters the schema for a new installation. Beside an app's tables that is our own, so that no names can clash."""
    [(is_shared, exists, may_create)] = await connection.fetch(
        """SELECT EXISTS (SELECT FROM pg_class WHERE relnamespace = to_regnamespace(quote_ident(current_schema()))),
            EXISTS (SELECT FROM pg_namespace WHERE nspname = $1),
            has_database_privilege(current_database(), 'CREATE')""",
        named or OWN_SCHEMA,
    )
    if named or (is_shared and (exists or may_create)):
        schema = quote(named or OWN_SCHEMA)
        if not exists:
            await connection.execute(f"CREATE SCHEMA {schema}")
        await enter_schema(connection, schema)


async def revocations(connection: Connection, tables: Iterable[str]) -> list[str]:
    """The statements that close those of our tables that are open to the web."""
    grants = await connection.fetch(_GRANTS, [LEDGER, *tables], _WEB_ROLES, LEDGER)
    if not all(grant["is_ours"] for grant in grants):
        logger.warning("The role anon or authenticated may use our tables. Run `gql-server migrate` as their owner.")
    return [f"REVOKE ALL ON {grant['name']} FROM {grant['role']} CASCADE" for grant in grants if grant["is_ours"]]


async def close_tables(connection: Connection, tables: Iterable[str]) -> None:
    if statements := await revocations(connection, tables):
        await connection.execute(";".join(statements))
