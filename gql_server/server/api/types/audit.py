"""The audit log."""

from datetime import datetime
from typing import Annotated

import strawberry

from gql_server.catalog.audit import entries
from gql_server.server.api.context import Info
from gql_server.server.api.permissions import ADMIN
from gql_server.server.api.types.connections import Connection, paged
from gql_server.server.api.types.fields import about, field, in_utc, optional_id
from gql_server.storage.db.paging import Listing


@strawberry.type(description="A change, a read, an export or a call that acted. It holds no message text.")
class AuditEntry:
    id: strawberry.ID = field("Its id.")
    actor: str = field(
        "The credential's subject, or else its key's name. `cli:USER` for a command, and `anonymous` without a "
        "credential. For a call it is the approver, or else `agent`."
    )
    key_id: strawberry.ID | None = field("The API key that the actor sent.")
    key_created_by: str | None = field("Who made that key.")
    action: str = field(
        "A mutation's name, or `readSession`, `export`, `import`, `apply`, `callTool`, `uploadFile` or `chat`."
    )
    target_id: strawberry.ID | None = field("What was changed or read, which may have been deleted since.")
    session_id: strawberry.ID | None = field("The session in which it happened.")
    owner: str | None = field("The user whom it concerns. After `eraseOwner`, a name that leads to nobody.")
    tool: str | None = field("For `callTool`, the tool's name. Null for an outside agent's.")
    approved_by: str | None = field("For `callTool`, who approved the call, if anybody had to.")
    created_at: datetime = field("When it happened.")


@paged
def audit_entries(
    info: Info,
    actor: Annotated[str | None, about("Only this actor's.")] = None,
    action: Annotated[str | None, about("Only those of this action.")] = None,
    target_id: Annotated[strawberry.ID | None, about("Only those about this thing, or in this session.")] = None,
    owner: Annotated[str | None, about("Only those that concern this user.")] = None,
    since: Annotated[datetime | None, strawberry.argument(name="from", description="From this time on.")] = None,
    until: Annotated[datetime | None, strawberry.argument(name="to", description="Before this time.")] = None,
) -> Listing[entries.AuditEntry]:
    tenant, target = info.context.scope.tenant, optional_id(target_id, "targetId")
    since, until = in_utc(since, "from"), in_utc(until, "to")
    return entries.list_entries(tenant, actor, action, target, owner=owner, since=since, until=until)


@strawberry.type
class AuditQueries:
    audit_entries: Connection[AuditEntry] = field(
        "The tenant's audit log, newest first. All filters combine. Admins only.", audit_entries, ADMIN
    )
