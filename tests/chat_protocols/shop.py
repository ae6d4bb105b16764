"""The tools of the agent that these tests talk to."""

from gql_server import ToolContext

TOOLS = {name: {"target": f"{__name__}:{name}"} for name in ("find_order", "refund", "close_account")}


def find_order(context: ToolContext) -> dict:
    """Finds the latest order."""
    return {"order": 7} | ({"context": context.untrusted_context} if context.untrusted_context else {})


def refund(order: int) -> str:
    """Refunds an order."""
    return f"refunded {order}"


def close_account() -> str:
    """Closes the account."""
    return "closed"
