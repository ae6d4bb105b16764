"""Makes a tool from the operator's Python function."""

import asyncio
import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import BaseModel, ConfigDict, Field, create_model
from pydantic_core import to_jsonable_python

from gql_server.base.config import FunctionTool, GivenFunction
from gql_server.base.errors import CallInDoubt, StartupError
from gql_server.base.targets import import_target
from gql_server.base.values import Json, as_text
from gql_server.engine.providers.interface import ToolSpec
from gql_server.engine.tools.built_in import parse_arguments, schema_of
from gql_server.engine.tools.interface import LeftPending, Pending, Tool, ToolContext, ToolResult
from gql_server.engine.tools.threads import ToolThreads
from gql_server.engine.tools.tool_files import OBJECT_FORMAT, ToolFile

_UNDECLARED_PENDING = "The tool returned Pending, which its return annotation does not name. Its outcome is unknown."


def load_function_tool(name: str, section: FunctionTool, directory: Path, threads: ToolThreads) -> Tool:
    try:
        function = section.function if isinstance(section, GivenFunction) else import_target(section.target, directory)
        tool = _function_tool(name, function, threads)
        # Only a job's call is on record as pending before it is made, which a quick `completeToolCall` relies on.
        rules = section.model_copy(update={"background": section.background or tool.ends_outside})
        return replace(tool, read_only=section.read_only, rules=rules)
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {error}"
        raise StartupError(f"tools.{name}: cannot make a tool of {section.target}. {cause}") from error


def _function_tool(name: str, function: Callable[..., Any], threads: ToolThreads) -> Tool:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("a tool returns its result, and cannot yield it.")
    signature = inspect.signature(function, eval_str=True)
    parameters, returned = signature.parameters.values(), signature.return_annotation
    ends_outside = Pending in (returned, *get_args(returned))
    context_names = [one.name for one in parameters if ToolContext in (one.annotation, *get_args(one.annotation))]
    model = _arguments_model([one for one in parameters if one.name not in context_names])
    if f'"format":"{OBJECT_FORMAT}"' in as_text(schema_of(model).get("$defs")):
        raise TypeError("a ToolFile must be a parameter by itself or in a list, and not a field of another type.")

    async def call(arguments: dict[str, Json], context: ToolContext) -> ToolResult:
        values = {str(model.model_fields[key].alias): value for key, value in parse_arguments(model, arguments)}
        bound = partial(function, **values, **dict.fromkeys(context_names, context))
        given = await _run(bound, threads)
        if isinstance(given, Pending):
            raise LeftPending if ends_outside else CallInDoubt(_UNDECLARED_PENDING)
        return _result_of(given)

    async def check(arguments: dict[str, Json], _: ToolContext) -> None:
        parse_arguments(model, arguments)

    documented = function.func if isinstance(function, partial) else function
    spec = ToolSpec(name, inspect.getdoc(documented) or "", schema_of(model))
    return Tool(spec, name, call, check=check, ends_outside=ends_outside)


def _result_of(returned: object) -> ToolResult:
    """Takes the files out, wherever they stand, and leaves their names."""
    files: list[ToolFile] = []

    def take_file(value: object) -> Json:
        if not isinstance(value, ToolFile):
            raise TypeError(f"A tool's result can't hold a {type(value).__name__}.")
        files.append(value)
        return {"file": value.name}

    result = to_jsonable_python(returned, inf_nan_mode="null", fallback=take_file)
    return ToolResult(result, files=tuple(files))


def _arguments_model(parameters: list[inspect.Parameter]) -> type[BaseModel]:
    """The names are aliases, because pydantic keeps some field names, such as `schema`, for itself."""
    fields: dict[str, Any] = {}
    for index, parameter in enumerate(parameters):
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"a model names each argument, so it cannot fill the parameter `{parameter}`.")
        annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
        default = ... if parameter.default is parameter.empty else parameter.default
        fields[f"argument_{index}"] = Annotated[annotation, Field(alias=parameter.name)], default
    return create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)


async def _run(function: Callable[[], Any], threads: ToolThreads) -> Any:
    try:
        if inspect.iscoroutinefunction(function):
            return await function()
        result = await threads.run(function)
        # A decorator may hide that a function is async.
        return await result if inspect.isawaitable(result) else result
    except (SystemExit, asyncio.CancelledError) as error:
        # Unless the call itself was cancelled, the function failed, and that must not end the run or the worker.
        if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
            raise
        raise RuntimeError(f"The function raised {type(error).__name__}") from error
