"""The one check of everything that a caller passes in, as a literal or in a variable."""

import math
from typing import Any

from graphql import GraphQLInputObjectType, GraphQLInputType, GraphQLList, GraphQLNonNull

from gql_server.config import Limits
from gql_server.errors import BadInput, LimitExceeded
from gql_server.values import UNSTORABLE


def check_input(value: Any, type_: GraphQLInputType, name: str, limits: Limits) -> None:
    """Refuses what Postgres or the JSON encoder would not take, naming the innermost input field."""
    if isinstance(type_, GraphQLNonNull):
        type_ = type_.of_type
    if value is None:
        return
    if isinstance(type_, GraphQLInputObjectType):
        for key, item in value.items():
            check_input(item, type_.fields[key].type, key, limits)
    elif isinstance(type_, GraphQLList):
        for item in value:
            check_input(item, type_.of_type, name, limits)
    else:
        _check_json(value, name, limits.json_depth)


def count_list_items(value: Any, type_: GraphQLInputType, most: int) -> int:
    """The list items in a variable that is not coerced yet; counting stops past `most`. JSON is one value."""
    if isinstance(type_, GraphQLNonNull):
        type_ = type_.of_type
    if isinstance(type_, GraphQLInputObjectType) and isinstance(value, dict):
        return sum(count_list_items(value[key], type_.fields[key].type, most) for key in type_.fields.keys() & value)
    if not isinstance(type_, GraphQLList):
        return 0
    items = value if isinstance(value, list) else [value]
    count = len(items)
    for item in items:
        if count > most:
            break
        count += count_list_items(item, type_.of_type, most - count)
    return count


def _check_json(value: Any, name: str, max_depth: int) -> None:
    level, depth = [value], 0
    while level:
        deeper: list[Any] = []
        for item in level:
            if isinstance(item, str):
                if UNSTORABLE.search(item):
                    raise BadInput(f"{name} holds U+0000 or half of a surrogate pair. Remove it.", field=name)
            elif isinstance(item, int):
                if not -(2**63) <= item < 2**64:
                    raise BadInput(f"{name} holds an integer beyond 64 bits. Send it as a string.", field=name)
            elif isinstance(item, float):
                if not math.isfinite(item):
                    raise BadInput(f"{name} holds a number that is not finite.", field=name)
            elif isinstance(item, (dict, list)):
                if depth == max_depth:
                    raise LimitExceeded(f"{name} is nested deeper than {max_depth} (limits.json_depth).", field=name)
                deeper += item
                if isinstance(item, dict):
                    deeper += item.values()
        level, depth = deeper, depth + 1
