"""Puts JSON Schemas into a form that every model API takes. A schema may allow more afterwards, and not less.

The form has an object at its root, with `properties` and no alternatives. Every array has `items`, every `$ref` points
into `$defs`, and whatever is malformed is left out. Tools check their own arguments, and the worker checks an answer.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from urllib.parse import unquote

import orjson

from gql_server.base.values import Json, as_text

Schema = dict[str, Json]

_TYPES = ("object", "array", "string", "integer", "number", "boolean", "null")
_ALTERNATIVES = ("anyOf", "oneOf")
_CONTENTS = {"properties": "object", "additionalProperties": "object", "required": "object", "items": "array"}
_NUMBERS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
# The keywords that hold no schema, each with a test of its value.
_VALUES: dict[str, Callable[[Json], bool]] = {
    "type": lambda value: value in _TYPES or (_is_list(value) and all(one in _TYPES for one in value)),
    "required": lambda value: isinstance(value, list) and all(isinstance(name, str) for name in value),
    "enum": lambda value: _is_list(value),
    "examples": lambda value: isinstance(value, list),
    "uniqueItems": lambda value: isinstance(value, bool),
    **dict.fromkeys(("const", "default"), lambda _: True),
    **dict.fromkeys(("title", "description", "format", "pattern"), lambda value: isinstance(value, str)),
    **dict.fromkeys(_NUMBERS, lambda value: type(value) in (int, float)),
    **dict.fromkeys(_COUNTS, lambda value: type(value) is int and value >= 0),
}
# Few APIs take these, so the model reads them in the description.
_TOLD_IN_WORDS = (
    *("not", "if", "then", "else", "contains", "prefixItems", "patternProperties", "propertyNames"),
    *("dependencies", "dependentRequired", "dependentSchemas"),
)
_MOST_ROOT_PARTS = 1000


def portable_schema(schema: Json, *, text_enums_only: bool = False) -> Schema:
    """The schema of an object, such as a tool's arguments, in that form. The result is shared, so don't change it."""
    return _portable(orjson.dumps(schema), text_enums_only)


@lru_cache(maxsize=1000)
def _portable(written: bytes, text_enums_only: bool) -> Schema:
    return _Rewriter(orjson.loads(written), text_enums_only).rewrite()


def can_be_enforced(schema: Schema) -> bool:
    """Whether a portable schema survives a strict mode, which allows only the properties and types that are named."""
    return all(map(_names_everything, [schema, *schema.get("$defs", {}).values()]))


def _names_everything(node: Schema) -> bool:
    forms = [keyword for keyword in ("type", "$ref", "anyOf", "allOf") if keyword in node]
    if not forms:
        return not any(isinstance(value, dict | list) for value in node.get("enum", [node.get("const", {})]))
    if len(forms) > 1 or "allOf" in node or (forms != ["type"] and node.keys() & {"properties", "items"}):
        return False
    if "object" in _types(node):
        properties, others = node.get("properties", {}), node.get("additionalProperties")
        if not (others is False or (others is None and properties)) or set(node.get("required", ())) - set(properties):
            return False
    children = [*node.get("anyOf", ()), *node.get("properties", {}).values()]
    return all(map(_names_everything, [*children, node["items"]] if "items" in node else children))


def _is_list(value: Json) -> bool:
    return isinstance(value, list) and bool(value)


def _types(node: Schema) -> list[str]:
    return [kind] if isinstance(kind := node.get("type", []), str) else kind


def _tell(node: Schema, words: str) -> None:
    node["description"] = f"{node.get('description', '')}\n{words}".strip()


def _one_type_for_each_container(node: Schema) -> Schema:
    """For some models pydantic-ai drops `$defs`, and resolves only the `$ref`s under a plain object or array."""
    contents = {keyword: node[keyword] for keyword in _CONTENTS if keyword in node}
    if isinstance(node.get("type"), str) or '"$ref"' not in as_text(contents):
        return node
    typed = [
        {"type": kind} | {k: v for k, v in contents.items() if _CONTENTS[k] == kind} for kind in _types(node) or _TYPES
    ]
    rest = {keyword: value for keyword, value in node.items() if keyword != "type" and keyword not in contents}
    typed = [{"items": {}} | one if one["type"] == "array" else one for one in typed]
    return {"allOf": [rest, {"anyOf": typed}]} if "anyOf" in rest else rest | {"anyOf": typed}


class _Rewriter:
    def __init__(self, original: Json, text_enums_only: bool) -> None:
        self._original = original
        self._text_enums_only = text_enums_only
        # The name in `$defs` of each `$ref` that was met, and the targets that are still to be rewritten.
        self._names: dict[str, str] = {}
        self._pending: list[tuple[str, Json]] = []
        self._definitions: dict[str, Schema] = {}
        self._root_parts = 0

    def rewrite(self) -> Schema:
        root = self._node(self._original | {"type": "object"} if isinstance(self._original, dict) else {})
        while self._pending:
            name, target = self._pending.pop()
            self._definitions[name] = self._node(target)
        if root.keys() & {"$ref", "anyOf", "allOf"}:
            root = self._flattened(root, ())
        root = {keyword: value for keyword, value in root.items() if keyword not in ("enum", "const", "items")}
        if "properties" not in root:  # without the second, a grammar would allow only {}
            root = {"properties": {}, "additionalProperties": True} | root
        return root | {"type": "object"} | ({"$defs": self._definitions} if self._definitions else {})

    def _node(self, given: Json) -> Schema:
        if not isinstance(given, dict):
            return {}
        node = {keyword: value for keyword, value in given.items() if keyword in _VALUES and _VALUES[keyword](value)}
        for keyword in ("type", "required"):
            if isinstance(node.get(keyword), list):
                node[keyword] = list(dict.fromkeys(node[keyword]))
        if given.get("nullable") is True and "type" in node and "null" not in _types(node):
            node["type"] = [*_types(node), "null"]
        told = {keyword: given[keyword] for keyword in _TOLD_IN_WORDS if keyword in given}
        if self._text_enums_only and not all(isinstance(one, str) for one in node.get("enum", [node.get("const", "")])):
            told |= {keyword: node.pop(keyword) for keyword in ("enum", "const") if keyword in node}
        if isinstance(given.get("items"), list):
            told["prefixItems"] = given["items"]
        if told:
            _tell(node, f"It must also fit: {as_text(told)}")
        return _one_type_for_each_container(node | dict(self._subschemas(given, node, told)))

    def _subschemas(self, given: Schema, node: Schema, told: Schema) -> Iterator[tuple[str, Json]]:
        if isinstance(properties := given.get("properties"), dict):
            yield "properties", {name: self._node(value) for name, value in properties.items()}
        if "patternProperties" in told:
            yield "additionalProperties", True
        elif (others := given.get("additionalProperties")) is not None:
            yield "additionalProperties", False if others is False else self._node(others) or True
        elif told.keys() & {"then", "else", "dependencies", "dependentSchemas"}:  # they may name further properties
            yield "additionalProperties", True
        if "array" in _types(node) or "items" in given:
            yield "items", {} if "prefixItems" in told else self._node(given.get("items"))
        # Once its alternatives allow more, several of a `oneOf` may fit.
        if keyword := next((keyword for keyword in _ALTERNATIVES if _is_list(given.get(keyword))), None):
            yield "anyOf", [self._node(member) for member in given[keyword]]
        if _is_list(given.get("allOf")):
            yield "allOf", [self._node(member) for member in given["allOf"]]
        if isinstance(ref := given.get("$ref"), str) and (name := self._definition_of(ref)):
            yield "$ref", f"#/$defs/{name}"

    def _definition_of(self, ref: str) -> str | None:
        """Finds what a `$ref` points to. None for a reference to another document, or to nothing."""
        if ref not in self._names and (ref == "#" or ref.startswith("#/")):
            with suppress(LookupError, TypeError, ValueError):
                target, key = self._original, "Root"
                for step in unquote(ref).split("/")[1:]:
                    key = step.replace("~1", "/").replace("~0", "~")
                    target = target[int(key) if isinstance(target, list) else key]
                name = key if key.isascii() and key.isidentifier() else "Definition"
                self._names[ref] = f"{name}-{len(self._names)}" if name in self._names.values() else name
                self._pending.append((self._names[ref], target))
        return self._names.get(ref)

    def _flattened(self, node: Schema, within: tuple[str, ...]) -> Schema:
        """One object with the properties of all its parts and alternatives. It requires what all of those require."""
        self._root_parts += 1
        if self._root_parts > _MOST_ROOT_PARTS:
            return {}
        parts = [node, *(self._flattened(member, within) for member in node.get("allOf", ()))]
        if (ref := node.get("$ref")) and ref not in within:
            parts.append(self._flattened(self._definitions[ref.removeprefix("#/$defs/")], (*within, ref)))
        objects = [member for member in node.get("anyOf", ()) if "object" in (_types(member) or ["object"])]
        if alternatives := [self._flattened(member, within) for member in objects]:
            parts.append(_union(alternatives))
        flat: Schema = {"required": list(dict.fromkeys(name for part in parts for name in part.get("required", ())))}
        for part in parts:
            if "description" in part:
                _tell(flat, part["description"])
            for name, value in part.get("properties", {}).items():
                flat.setdefault("properties", {}).setdefault(name, value)
        if not flat.get("properties") or any(part.get("additionalProperties") for part in parts):
            flat["additionalProperties"] = True
        return flat


def _union(alternatives: list[Schema]) -> Schema:
    forms: dict[str, dict[str, Schema]] = {}
    for alternative in alternatives:
        for name, value in alternative.get("properties", {}).items():
            forms.setdefault(name, {})[as_text(value)] = value
    required = [alternative.get("required", []) for alternative in alternatives]
    union = {
        "properties": {
            name: {"anyOf": list(of_name.values())} if len(of_name) > 1 else next(iter(of_name.values()))
            for name, of_name in forms.items()
        },
        "required": [name for name in required[0] if all(name in names for names in required)],
        "additionalProperties": any(alternative.get("additionalProperties") for alternative in alternatives),
    }
    if len(alternatives) > 1:
        _tell(union, f"It must fit one of these: {as_text(alternatives)}")
    return union
