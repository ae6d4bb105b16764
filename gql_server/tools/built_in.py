"""Makes a tool from a function whose arguments are a pydantic model."""

from collections.abc import Awaitable, Callable
from functools import cache
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from gql_server.errors import ToolError
from gql_server.providers.interface import ToolSpec
from gql_server.tools.interface import Tool
from gql_server.values import Json

_A = TypeVar("_A", bound=BaseModel)


def built_in_tool(name: str, description: str, model: type[_A], work: Callable[[_A], Awaitable[Json]]) -> Tool:
    async def call(arguments: dict[str, Json]) -> Json:
        try:
            parsed = model.model_validate(arguments)
        except ValidationError as error:
            faults = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
            raise ToolError(f"Wrong arguments. {faults}.") from None
        return await work(parsed)

    return Tool(ToolSpec(name, description, _schema(model)), name, call)


@cache
def _schema(model: type[BaseModel]) -> dict[str, Json]:
    return {key: value for key, value in model.model_json_schema().items() if key != "title"}
