"""A file that a tool takes or gives, and the arguments by which a model names one."""

import base64
import mimetypes
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from typing import Any, Literal

import orjson
from pydantic_core import CoreSchema, core_schema

from gql_server.base.values import Json
from gql_server.engine.providers.interface import ToolSpec

Encoding = Literal["OBJECT", "BASE64", "DATA_URL"]

_PREFIX = "attachment:"
_ADVICE = f"To pass a file of this conversation, write {_PREFIX} and its name, such as {_PREFIX}report.csv."
# Marks a Python function's `ToolFile` in its schema. No model is sent it.
OBJECT_FORMAT = "tool-file"
_FORMATS: dict[str, Encoding] = {
    OBJECT_FORMAT: "OBJECT",
    **dict.fromkeys(("base64", "binary", "byte"), "BASE64"),
    **dict.fromkeys(("data-url", "uri"), "DATA_URL"),
}


# Not a dataclass, which pydantic would turn into JSON with all its bytes.
class ToolFile:
    """A file, as a Python tool's parameter or anywhere in its result. Without a media type, its name tells it."""

    __slots__ = ("content", "media_type", "name")

    def __init__(self, name: str, content: bytes, media_type: str | None = None) -> None:
        self.name = name
        self.content = content
        self.media_type = media_type or mimetypes.guess_type(name)[0] or "application/octet-stream"

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> CoreSchema:
        return core_schema.is_instance_schema(cls)

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: Any) -> Json:
        return {"type": "string", "format": OBJECT_FORMAT}


def _with_variants(schema: Json) -> Iterator[dict[str, Json]]:
    """The schema, and those of its items and alternatives."""
    if isinstance(schema, dict):
        yield schema
        alternatives = schema.get("anyOf")
        for inner in [schema.get("items"), *(alternatives if isinstance(alternatives, list) else ())]:
            yield from _with_variants(inner)


def file_parameters(spec: ToolSpec) -> dict[str, Encoding]:
    """The parameters that can take a file or a list of files, and the form in which each does."""
    properties, written = spec.parameters.get("properties"), orjson.dumps(spec.parameters)
    if b'"format"' not in written and b'"contentEncoding"' not in written:  # as with most tools, in every run
        return {}
    return {
        name: encoding
        for name, schema in (properties.items() if isinstance(properties, dict) else ())
        for variant in _with_variants(schema)
        if (encoding := _encoding_of(variant))
    }


def _encoding_of(schema: dict[str, Json]) -> Encoding | None:
    return "BASE64" if schema.get("contentEncoding") == "base64" else _FORMATS.get(str(schema.get("format")))


def with_advice(spec: ToolSpec, parameters: dict[str, Encoding]) -> ToolSpec:
    """Tells the model how to name a file in these parameters."""
    properties = dict(spec.parameters["properties"])
    for name, encoding in parameters.items():
        schema = properties[name] if encoding == "DATA_URL" else _as_plain_string(properties[name])
        properties[name] = schema | {"description": f"{schema.get('description', '')} {_ADVICE}".lstrip()}
    return replace(spec, parameters=spec.parameters | {"properties": properties})


def _as_plain_string(schema: Json) -> Json:
    if isinstance(schema, list):
        return list(map(_as_plain_string, schema))
    if not isinstance(schema, dict):
        return schema
    dropped = ("format", "contentEncoding") if _encoding_of(schema) else ()
    return {
        key: _as_plain_string(value) if key in ("items", "anyOf") else value
        for key, value in schema.items()
        if key not in dropped
    }


async def with_files(value: Json, encoding: Encoding, read: Callable[[str], Awaitable[ToolFile]]) -> Any:
    """An argument in which each file that is named stands in place of its name."""
    if isinstance(value, list):
        return [await with_files(item, encoding, read) for item in value]
    if not (isinstance(value, str) and (encoding == "OBJECT" or value.startswith(_PREFIX))):
        return value
    file = await read(value.removeprefix(_PREFIX).strip())
    if encoding == "OBJECT":
        return file
    encoded = base64.b64encode(file.content).decode()
    return encoded if encoding == "BASE64" else f"data:{file.media_type};base64,{encoded}"
