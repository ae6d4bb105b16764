"""Claiming a guest's chats."""

from typing import Annotated

import strawberry

from gql_server.conversations.sessions import claiming
from gql_server.server.api.context import Info
from gql_server.server.api.permissions import ANY_CALLER
from gql_server.server.api.types.fields import about, field


@strawberry.type(description="What a claim has moved.")
class ClaimGuestPayload:
    sessions: int = field("How many sessions moved. It is 0 when the claim is repeated.")


async def claim_guest(info: Info, token: Annotated[str, about("The guest's token.")]) -> ClaimGuestPayload:
    return ClaimGuestPayload(sessions=await claiming.claim_guest(info.context.backend, info.context.scope, token))


@strawberry.type
class GuestMutations:
    claim_guest: ClaimGuestPayload = field(
        "Moves a guest's sessions to the caller's account, with their ids, and ends the guest's token.",
        claim_guest,
        ANY_CALLER,
    )
