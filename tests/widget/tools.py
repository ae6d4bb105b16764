"""The tools of the shop's agent."""

import time
from pathlib import Path

from gql_server import ToolContext


def refund(order: str, amount: str) -> str:
    """Refunds an order."""
    return f"Refunded {amount} for {order}."


def trace_parcel(done_when: str, context: ToolContext) -> str:
    """Asks the carrier, which has answered once that file exists."""
    context.report_progress(0.6, "Asking the depot in Leeds")
    while not Path(done_when).exists():
        time.sleep(0.05)
    return "In Leeds."
