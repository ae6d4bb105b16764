"""Executes the next events of a subscriber who is behind together, so that their reads share statements."""

import asyncio
from collections.abc import Callable

from graphql.execution.values import VariableValues

from gql_plan import ResultTooLarge
from gql_server.server.api.context import Context, SubjectGone
from gql_server.server.api.execution.errors import encode_result
from gql_server.server.api.execution.info import Extras
from gql_server.server.api.execution.operation import Operation
from gql_server.storage.feed.entries import Entry

SKIPPED = b""
FIRST_BATCH, LARGEST_BATCH = 25, 100
# For all of a batch, so that it neither holds up the event loop, nor takes much memory while its subscriber is slow.
_CHARACTERS, _OBJECTS = 1_000_000, 10_000


def largest_batch(operation: Operation, variables: VariableValues) -> int:
    return min(LARGEST_BATCH, _OBJECTS // max(operation.cost.estimate(variables.coerced), 1))


async def execute_batch(
    operation: Operation, variables: VariableValues, make_context: Callable[[], Context], entries: list[Entry]
) -> list[bytes]:
    """The results up to the first that is large or has an error. That one must be executed by itself."""
    context = make_context()
    if reads := context.loaders.session_reads:
        await reads.of_events(entries)
    info, limits = operation.info(context, Extras()), context.backend.config.limits
    items = min(_OBJECTS // len(entries), limits.query_cost)
    characters = min(_CHARACTERS // len(entries), limits.response_characters)

    async def execute(entry: Entry) -> bytes | None:
        try:
            result = await operation.plan.execute(variables, info, entry, max_items=items, max_characters=characters)
        except ResultTooLarge:
            return None
        if not result.errors:
            return encode_result(result)
        return SKIPPED if any(isinstance(error.original_error, SubjectGone) for error in result.errors) else None

    # Not `gather`, which adds a callback for each.
    tasks = list(map(asyncio.get_running_loop().create_task, map(execute, entries)))
    try:
        outcomes = [await task for task in tasks]
    except BaseException:
        for task in tasks:
            task.cancel()
        raise
    finally:
        context.loaders.cancel()
    bodies = []
    for body in outcomes:
        if body is None:
            break
        bodies.append(body)
    return bodies
