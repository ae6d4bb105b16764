"""Guests: visitors whose token the server issues itself. Only a token's hash is stored."""

import math
import secrets
from dataclasses import dataclass
from datetime import datetime, timedelta

from gql_server.base.config import Guests
from gql_server.base.errors import BadInput, LimitExceeded, Unauthenticated
from gql_server.base.scope import GUEST_PREFIX, Scope, is_guest
from gql_server.base.values import new_id, parse_id
from gql_server.catalog.agents.listing import list_agents
from gql_server.catalog.agents.rows import AGENTS, Agent
from gql_server.catalog.auth.keys import REVOKED_CHANNEL, hash_of
from gql_server.storage.db.database import Database, Reader, Transaction
from gql_server.storage.db.tables import Table

GUEST_TOKEN_PREFIX = "gqlg_"
GUEST_IS_GONE = "The guest's token is unknown, has expired, or was claimed by an account. Get a new one."

_WINDOW = "interval '1 hour'"
_PURGE_BATCH = 1_000

# For each of the two limits, the seconds until it has room. NULL if it has now.
_WAITS = f"""WITH lately AS (
    SELECT network, extract(epoch FROM created_at + {_WINDOW} - clock_timestamp())::float8 AS wait FROM guests
    WHERE network IS NOT NULL AND created_at > now() - {_WINDOW}
)
SELECT (SELECT wait FROM lately WHERE network = $1 ORDER BY wait DESC OFFSET $2::bigint - 1 LIMIT 1),
    (SELECT wait FROM lately ORDER BY wait DESC OFFSET $3::bigint - 1 LIMIT 1), clock_timestamp()"""


@dataclass(slots=True)
class Guest:
    tenant_id: str
    id: str
    hash: str
    network: str | None
    created_at: datetime
    expires_at: datetime
    claimed_by: str | None = None

    @property
    def owner(self) -> str:
        return GUEST_PREFIX + self.id


GUESTS = Table("guests", Guest)

_NAME = f"'{GUEST_PREFIX}' || id"


class TooManyGuests(LimitExceeded):
    def __init__(self, whom: str, key: str, seconds: float) -> None:
        self.seconds = max(math.ceil(seconds), 1)
        super().__init__(f"Too many guests have come {whom} (auth.guests.{key}). Try again in {self.seconds} s.")


async def issue_guest(db: Database, config: Guests, network: str) -> tuple[Guest, str]:
    """Makes a guest, unless too many were made lately. Gives the row, and the token, which cannot be had again."""
    token, digest = GUEST_TOKEN_PREFIX + secrets.token_hex(32), hash_of(network)
    async with db.transaction() as tx:
        await tx.lock("guests")
        [(own_wait, common_wait, now)] = await tx.fetch(
            _WAITS, digest, config.tokens_per_address_per_hour, config.tokens_per_hour
        )
        if own_wait is not None:
            raise TooManyGuests("from this address", "tokens_per_address_per_hour", own_wait)
        if common_wait is not None:
            raise TooManyGuests("lately", "tokens_per_hour", common_wait)
        guest = Guest(config.tenant, new_id(), hash_of(token), digest, now, now + timedelta(days=config.token_days))
        tx.put(GUESTS, guest)
    return guest, token


async def agents_for_guests(db: Reader, config: Guests) -> list[Agent]:
    """Reads those of the named agents that exist and are public, oldest first."""
    where = list_agents(Scope(config.tenant, GUEST_PREFIX, only_agents=tuple(config.agents))).where
    return await AGENTS.read(db, f"{where.sql} ORDER BY created_at, id", *where.args)


async def find_valid_guest(db: Reader, tenant: str, token_hash: str) -> Guest | None:
    condition = "hash = $1 AND tenant_id = $2 AND claimed_by IS NULL AND expires_at > now()"
    return await GUESTS.read_one(db, condition, token_hash, tenant)


async def mark_claimed(db: Database, tenant: str, token: str, claimant: str) -> Guest:
    """Ends a guest's token, and records whose account follows it. The same user may do so again."""
    sql = f"""UPDATE guests SET claimed_by = $3 WHERE hash = $1 AND tenant_id = $2
    AND coalesce(claimed_by = $3, expires_at > now()) RETURNING {GUESTS.columns}"""
    async with db.transaction() as tx:
        if not (claimed := GUESTS.load(await tx.fetch(sql, hash_of(token), tenant, claimant))):
            raise BadInput("The token is no guest's, has expired, or was claimed by another account.", field="token")
        await tx.fetch("SELECT pg_notify($1, $2)", REVOKED_CHANNEL, claimed[0].id)
    return claimed[0]


async def lock_unclaimed(tx: Transaction, tenant: str, owner: str) -> None:
    """Makes a claim of this guest wait for the transaction. Raises Unauthenticated if it came first."""
    sql = "SELECT claimed_by FROM guests WHERE tenant_id = $1 AND id = $2 FOR NO KEY UPDATE"
    if await tx.fetchval(sql, tenant, _id_in(owner)):
        raise Unauthenticated(GUEST_IS_GONE)


async def guests_claimed_by(db: Reader, tenant: str, owner: str) -> list[str]:
    """Reads the names that this user has had as a guest."""
    sql = f"SELECT {_NAME} FROM guests WHERE tenant_id = $1 AND claimed_by = $2"
    return [name for (name,) in await db.fetch(sql, tenant, owner)]


async def present_owner(db: Reader, tenant: str, owner: str) -> str:
    """Gives the user who has claimed the guest of this name, for a run that began before. Any other name stays."""
    if not is_guest(owner):
        return owner
    sql = "SELECT claimed_by FROM guests WHERE tenant_id = $1 AND id = $2"
    return await db.fetchval(sql, tenant, _id_in(owner)) or owner


async def end_guest(tx: Transaction, tenant: str, owner: str) -> None:
    """Ends the token of the guest with this name, if there is one. `forget_guest` deletes its row."""
    sql = """WITH ended AS (UPDATE guests SET expires_at = now() WHERE tenant_id = $1 AND id = $2 RETURNING id)
    SELECT pg_notify($3, id::text) FROM ended"""
    await tx.fetch(sql, tenant, _id_in(owner), REVOKED_CHANNEL)


async def forget_guest(db: Reader, tenant: str, owner: str) -> None:
    await db.fetch("DELETE FROM guests WHERE tenant_id = $1 AND id = $2", tenant, _id_in(owner))


async def purge_guests(db: Reader) -> None:
    """Forgets the addresses that no limit counts, and the tokens that have expired unclaimed."""
    lately = f"created_at > now() - {_WINDOW}"
    for change, due in (
        ("UPDATE guests SET network = NULL", f"network IS NOT NULL AND NOT {lately}"),
        ("DELETE FROM guests", "claimed_by IS NULL AND expires_at <= now() AND network IS NULL"),
    ):
        sql = f"""{change} WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM guests WHERE {due} LIMIT {_PURGE_BATCH} FOR UPDATE SKIP LOCKED
        )) RETURNING true"""
        while len(await db.fetch(sql)) == _PURGE_BATCH:
            pass


def _id_in(owner: str) -> str | None:
    """The id in a guest's name, or None for any other name."""
    try:
        return parse_id(owner.removeprefix(GUEST_PREFIX)) if is_guest(owner) else None
    except BadInput:
        return None
