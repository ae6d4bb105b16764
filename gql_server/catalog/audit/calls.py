"""Puts each call that acted on record, with who approved it."""

from gql_server.storage.db.database import Transaction

# The entry has the call's id, so it is written once. An outside agent asks for approval after it has announced a
# call, so its calls wait for their outcome. Their names can be any text, and `effects` leaves those out.
_RECORD_CALLS = """INSERT INTO audit_entries (
    tenant_id, id, created_at, action, actor, key_id, key_created_by, target_id, session_id, owner, tool, approved_by
)
SELECT $1, effects.id, clock_timestamp(), 'callTool', coalesce(approval.name, 'agent'), approval.key_id,
    (SELECT created_by FROM api_keys WHERE tenant_id = $1 AND id = approval.key_id),
    effects.id, $2, nullif($3, ''), nullif(effects.name, ''), approval.name
FROM effects LEFT JOIN LATERAL (
    SELECT coalesce(resolved_by, 'anonymous') AS name, resolved_key_id AS key_id FROM interrupts
    WHERE tenant_id = $1 AND run_id = effects.run_id AND part_id = effects.part_id AND approved
    ORDER BY for_staff DESC, resolved_at DESC LIMIT 1
) approval ON true
WHERE effects.tenant_id = $1 AND effects.session_id = $2 AND effects.id = ANY ($4::uuid[])
    AND (effects.name <> '' OR outcome <> 'DENIED')
ON CONFLICT DO NOTHING"""


async def record_calls(tx: Transaction, tenant: str, session_id: str, owner: str, call_ids: list[str]) -> None:
    """Adds an entry for each of these calls, which must have their rows in `effects`."""
    await tx.fetch(_RECORD_CALLS, tenant, session_id, owner, call_ids)
