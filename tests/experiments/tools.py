"""Tools, checks and an outside agent that note when they are called."""

from gql_server import Pending, ToolContext

CALLS = []


def refund(order: str) -> str:
    CALLS.append(("refund", order))
    return f"refunded {order}"


def look_up(order: str, context: ToolContext) -> str:
    CALLS.append(("look_up", order, context.tenant, context.owner))
    return f"{order} has shipped"


def ship(order: str) -> Pending:
    CALLS.append(("ship", order))
    return Pending()


async def outsider(turn):
    CALLS.append(("outsider", turn.tenant))
    yield "Done outside."


def is_short(reply):
    return len(reply.text) < 10


async def breaks(reply):
    raise ValueError


def forgets_to_return(reply):
    pass
