"""The one check of everything that a caller passes in, as a literal or in a variable."""

import math
from itertools import chain
from typing import Any

from graphql import GraphQLInputObjectType, GraphQLInputType, GraphQLList, GraphQLNonNull

from gql_server.base.config import Limits
from gql_server.base.errors import BadInput, LimitExceeded
from gql_server.base.values import is_storable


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
    elif not (type(value) is str and is_storable(value)):
        _check_json(value, name, limits)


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


def _check_json(value: Any, name: str, limits: Limits) -> None:
    """Checks a JSON value a level at a time, each kind at once, since there may be hundreds of thousands."""
    level, depth = [value], 0
    # Each takes at least two bytes, so more would pass every limit on an argument's size.
    most = room = max(limits.message_bytes, limits.metadata_bytes, 65_536) // 2
    while level:
        kinds = set(map(type, level))
        if str in kinds and not is_storable("".join([item for item in level if type(item) is str])):
            raise BadInput(f"{name} holds U+0000 or half of a surrogate pair. Remove it.", field=name)
        if int in kinds and any(not -(2**63) <= item < 2**64 for item in level if type(item) is int):
            raise BadInput(f"{name} holds an integer beyond 64 bits. Send it as a string.", field=name)
        if float in kinds and not all(math.isfinite(item) for item in level if type(item) is float):
            raise BadInput(f"{name} holds a number that is not finite.", field=name)
        if not (containers := [item for item in level if type(item) in (dict, list)] if kinds & {dict, list} else []):
            return
        if depth == limits.json_depth:
            raise LimitExceeded(f"{name} is nested deeper than {depth} (limits.json_depth).", field=name)
        if (room := room - sum(map(len, containers))) < 0:
            raise LimitExceeded(f"{name} holds more than {most:,} values (half of limits.message_bytes).", field=name)
        values = (item.values() for item in containers if type(item) is dict)
        level, depth = list(chain(chain.from_iterable(containers), chain.from_iterable(values))), depth + 1
