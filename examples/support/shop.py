"""The agents' tools. A SQLite file stands in for the shop's own database and its payment provider."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from gql_server import ToolContext, ToolError

SCHEMA = """
CREATE TABLE IF NOT EXISTS orders (number INTEGER PRIMARY KEY, customer TEXT, item TEXT, cents INTEGER);
CREATE TABLE IF NOT EXISTS refunds (number INTEGER, cents INTEGER, paid_at TEXT DEFAULT CURRENT_TIMESTAMP);
INSERT OR IGNORE INTO orders
VALUES (1001, 'ada', 'Bell', 2000), (1002, 'ada', 'Saddle', 6500), (1003, 'bob', 'Tandem', 149900);
"""
ORDERS_OF_CUSTOMER = """
SELECT number, item, orders.cents, coalesce(sum(refunds.cents), 0) AS refunded_cents
FROM orders LEFT JOIN refunds USING (number) WHERE customer = ? GROUP BY number
"""


@contextmanager
def transaction() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(Path(__file__).with_name("shop.db"))) as db, db:
        db.row_factory = sqlite3.Row
        db.executescript(SCHEMA)
        db.execute("BEGIN IMMEDIATE")
        yield db


def orders(context: ToolContext) -> list[dict[str, Any]]:
    """Lists the customer's orders, with their prices in euro cents."""
    with transaction() as db:
        return [dict(row) for row in db.execute(ORDERS_OF_CUSTOMER, [context.owner])]


def refund(context: ToolContext, number: int, cents: Annotated[int, Field(gt=0)]) -> str:
    """Pays back some or all of one of the customer's orders. An order can be refunded only once."""
    with transaction() as db:
        order = {row["number"]: row for row in db.execute(ORDERS_OF_CUSTOMER, [context.owner])}.get(number)
        if order is None:
            raise ToolError(f"This customer has no order {number}.")
        # Otherwise several small refunds would add up to one that staff never saw.
        if order["refunded_cents"]:
            raise ToolError("This order has had its refund.")
        if cents > order["cents"]:
            raise ToolError(f"This order cost only {order['cents']} cents.")
        db.execute("INSERT INTO refunds (number, cents) VALUES (?, ?)", [number, cents])
    return f"Refunded {cents} cents of order {number}."


def recent_refunds() -> list[dict[str, Any]]:
    """Lists all customers' refunds of the last 24 hours."""
    with transaction() as db:
        rows = db.execute(
            """SELECT customer, item, refunds.cents FROM refunds JOIN orders USING (number)
            WHERE paid_at > datetime('now', '-1 day')"""
        )
        return [dict(row) for row in rows]
