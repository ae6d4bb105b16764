"""The record of webhook deliveries."""

from datetime import datetime
from enum import Enum
from typing import Annotated, cast

import strawberry
from strawberry.scalars import JSON

from gql_server.base.values import parse_id
from gql_server.server.api.context import Info
from gql_server.server.api.permissions import ADMIN
from gql_server.server.api.types.common import Node, itself
from gql_server.server.api.types.connections import Connection, paged
from gql_server.server.api.types.fields import Id, about, field
from gql_server.storage.db.paging import Listing
from gql_server.storage.webhooks import deliveries


@strawberry.enum(description="How far the delivery of an event has come.")
class DeliveryStatus(Enum):
    PENDING = strawberry.enum_value("PENDING", description="It is being sent, or waits for its next attempt.")
    DELIVERED = strawberry.enum_value("DELIVERED", description="The receiver answered with a 2xx status.")
    FAILED = strawberry.enum_value("FAILED", description="All attempts failed. `redeliverWebhook` starts it again.")


@strawberry.type(description="One event on its way to one webhook. Its id is the request's `webhook-id` header.")
class WebhookDelivery(Node):
    webhook: str = field("The webhook's name in the server's configuration.")
    event: str = field("The event's type, such as `run.completed`.")
    data: JSON = field("The `data` of the request's body.")
    status: DeliveryStatus = field("How far it has come.")
    attempts: int = field("How many attempts were begun.")
    error: str | None = field("Why the last attempt failed. Null once it is delivered.")
    created_at: datetime = field("When the event happened.")
    next_attempt_at: datetime | None = field("Null unless it waits for an attempt.")


@strawberry.type(description="A delivery that was started again.")
class WebhookDeliveryPayload:
    delivery: WebhookDelivery = field("The delivery.", itself)


@paged
def webhook_deliveries(
    info: Info,
    status: Annotated[DeliveryStatus | None, about("Only those with this status.")] = None,
    failing: Annotated[bool, about("Only those whose last attempt failed, whether or not another follows.")] = False,
) -> Listing[deliveries.WebhookDelivery]:
    wanted = cast(deliveries.DeliveryStatus, status.name) if status else None
    return deliveries.list_deliveries(info.context.scope, wanted, failing)


async def redeliver_webhook(info: Info, id: Id) -> deliveries.WebhookDelivery:
    context = info.context
    return await deliveries.redeliver(context.db, context.backend.config, context.scope, parse_id(id))


@strawberry.type
class WebhookQueries:
    webhook_deliveries: Connection[WebhookDelivery] = field(
        "The tenant's webhook deliveries, newest first. Admins only.", webhook_deliveries, ADMIN
    )


@strawberry.type
class WebhookMutations:
    redeliver_webhook: WebhookDeliveryPayload = field(
        "Sends a delivery again at once, under the same `webhook-id` and with a full set of attempts. Admins only.",
        redeliver_webhook,
        ADMIN,
    )
