"""Runs GraphQL operations on the Strawberry schema, through compiled plans and within the configured limits."""

from gql_server.server.api.execution.engine import Engine, Results
from gql_server.server.api.execution.errors import RequestErrors
from gql_server.server.api.execution.operation import Operation
from gql_server.server.api.execution.subscription import Subscription

__all__ = ["Engine", "Operation", "RequestErrors", "Results", "Subscription"]
