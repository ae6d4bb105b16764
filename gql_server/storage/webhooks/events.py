"""Turns an event into one delivery job for each webhook that wants it."""

from gql_server.base.config import Config, WebhookEvent
from gql_server.base.sandboxes import is_sandbox
from gql_server.storage.db.database import Transaction
from gql_server.storage.jobs.queue import enqueue_job

# Each webhook is a kind of job of its own, and so has its own capacity.
KIND_PREFIX = "webhook:"


def notify_webhooks(
    tx: Transaction,
    config: Config,
    event: WebhookEvent,
    tenant: str,
    owner: str,
    *,
    session_id: str | None = None,
    run_id: str | None = None,
    message_id: str | None = None,
    interrupt_id: str | None = None,
    details: dict[str, str | int] | None = None,
) -> None:
    """The event is delivered if, and only if, `tx` commits."""
    if is_sandbox(tenant):
        return
    for name, webhook in config.webhooks.items():
        if event in webhook.events and (webhook.tenants is None or tenant in webhook.tenants):
            ids = {"sessionId": session_id, "runId": run_id, "messageId": message_id, "interruptId": interrupt_id}
            data = {"tenant": tenant, "owner": owner or None} | {key: id for key, id in ids.items() if id}
            enqueue_job(tx, tenant, KIND_PREFIX + name, {"type": event, "data": data | (details or {})})
