"""Writes the function that fills one object.

Its source holds only numbered names and the Python names of the bindings. All that comes from the document, such as
aliases and literals, reaches it as a value in its globals.
"""

from keyword import iskeyword
from typing import Any

from graphql import GraphQLBoolean, GraphQLEnumType, GraphQLID, GraphQLInt, GraphQLString

from gql_plan.bindings import Attribute, Call
from gql_plan.execution import PLAIN_CLASSES, Fill, ResultTooLarge
from gql_plan.shapes import Field, LeafShape, ObjectShape

_HEAD = """\
def fill(execution, source, place):
    place[1][place[2]] = result = blank.copy()
    characters = 0
"""
_FIELD = """\
    try:
        value = {resolve}
        if {is_common}:
            {store}
        {otherwise}:
            execution.complete(value, {place})
    except Exception as error:
        execution.fail(error, {place})
"""
_TAIL = """\
    execution.characters_left = left = execution.characters_left - characters
    if left < 0:
        raise ResultTooLarge("max_characters")
"""


def generate(fields: list[Field]) -> Fill:
    blank = {field.key: field.parent.name if field.name == "__typename" else None for field in fields}
    names: dict[str, Any] = {"blank": blank, "plain": PLAIN_CLASSES, "ResultTooLarge": ResultTooLarge}
    source = _HEAD
    for n, field in enumerate(fields):
        if field.name == "__typename":
            continue
        names |= {f"key{n}": field.key, f"shape{n}": field.shape}
        place = f"(place, result, key{n}, shape{n})"
        is_common, store = _common_case(field, n, place, names)
        source += _FIELD.format(
            resolve=_resolution(field, n, place, names),
            is_common=is_common,
            store=store,
            otherwise="elif value is not None" if field.shape.nullable else "else",
            place=place,
        )
    if "characters +=" in source:
        source += _TAIL
    exec(compile(source, "<plan>", "exec"), names)
    fill: Fill = names["fill"]
    return fill


def _resolution(field: Field, n: int, place: str, names: dict[str, Any]) -> str:
    match field.binding:
        case Attribute(name) if _is_name(name):
            return f"source.{name}"
        case Call(function, positional, keywords) if all(map(_is_name, keywords)):
            names |= {f"resolve{n}": function, f"arguments{n}": field.arguments}
            supplied = {"source": "source", "context": "execution.context"}
            passed = [supplied[what] for what in positional]
            passed += [f"{name}={supplied[what]}" for name, what in keywords.items()]
            if field.definition.args:
                passed.append(f"**arguments{n}(execution)")
            return f"resolve{n}({', '.join(passed)})"
        case _:
            names[f"resolve{n}"] = field.resolve
            return f"resolve{n}(execution, source, {place})"


def _common_case(field: Field, n: int, place: str, names: dict[str, Any]) -> tuple[str, str]:
    """A test for the values that need no more than a statement, and that statement."""
    shape, store = field.shape, f"result[key{n}] = value"
    if isinstance(shape, ObjectShape):
        return "type(value) in plain", f"(shape{n}.compiled or shape{n}.fill)(execution, value, {place})"
    if isinstance(shape, LeafShape):
        if shape.type is GraphQLString:
            return "type(value) is str", f"{store}; characters += len(value)"
        if shape.type is GraphQLID:
            return "type(value) is str", store
        if shape.type is GraphQLBoolean:
            return "type(value) is bool", store
        if shape.type is GraphQLInt:
            return "type(value) is int and -2147483648 <= value <= 2147483647", store
        if isinstance(shape.type, GraphQLEnumType):
            values = [member.value for member in shape.type.values.values() if type(member.value) is str]
            names[f"enum{n}"] = {value: shape.type.coerce_output_value(value) for value in values}
            return f"type(value) is str and value in enum{n}", f"result[key{n}] = enum{n}[value]"
        if encodable := field.variant.plan.bindings.encodable.get(shape.type.name):
            names[f"class{n}"] = encodable
            return f"type(value) is class{n}", store
    return "type(value) in plain", f"shape{n}.fill(execution, value, {place})"


def _is_name(name: str) -> bool:
    return name.isidentifier() and not iskeyword(name)
