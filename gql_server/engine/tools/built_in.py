"""Makes a tool from a function whose arguments are a pydantic model."""

from collections.abc import Awaitable, Callable
from functools import cache
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from gql_server.base.errors import PASSING_FAULTS, CallInDoubt, ToolError
from gql_server.base.values import Json
from gql_server.engine.providers.interface import ToolSpec
from gql_server.engine.tools.interface import Tool, ToolContext, ToolResult

_A = TypeVar("_A", bound=BaseModel)


def built_in_tool(
    name: str, description: str, model: type[_A], work: Callable[[_A], Awaitable[Json]], *, read_only: bool = False
) -> Tool:
    async def call(arguments: dict[str, Json], _: ToolContext) -> ToolResult:
        try:
            return ToolResult(await work(parse_arguments(model, arguments)))
        except PASSING_FAULTS as fault:
            raise CallInDoubt(f"{fault.message} The call may still have taken effect.") from None

    return Tool(ToolSpec(name, description, schema_of(model)), name, call, read_only=read_only)


def parse_arguments(model: type[_A], arguments: dict[str, Json]) -> _A:
    try:
        return model.model_validate(arguments)
    except ValidationError as error:
        faults = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        raise ToolError(f"Wrong arguments. {faults}.") from None


@cache
def schema_of(model: type[BaseModel]) -> dict[str, Json]:
    return {key: value for key, value in model.model_json_schema().items() if key != "title"}
