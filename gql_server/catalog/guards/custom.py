"""The guards that the configuration defines: rules on a tool's arguments, and the operator's functions."""

import asyncio
import inspect
import logging
import traceback
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from jsonschema import Draft202012Validator, SchemaError
from referencing import Registry

from gql_server.base.config import GuardSection
from gql_server.base.errors import StartupError
from gql_server.base.sandboxes import real_tenant
from gql_server.base.targets import import_target
from gql_server.base.values import Json, storable_json
from gql_server.catalog.guards.interface import AskOwner, AskStaff, Block, GuardInput, Rewrite, Verdict

logger = logging.getLogger(__name__)

_THREADS = 64
_THEN: dict[str | None, Verdict] = {"owner": AskOwner(), "staff": AskStaff(), "deny": Block()}


class GuardFailed(Exception):
    """A guard gave no verdict. The cause has been logged."""


def _fits(schema: Json, value: Json) -> bool | None:
    """Whether the value fits, or None if the schema can't be applied. The empty registry fetches no `$ref`."""
    try:
        return bool(Draft202012Validator(schema, registry=Registry()).is_valid(value))
    except Exception:
        return None


class Rule:
    def __init__(self, name: str, section: GuardSection) -> None:
        self.tool = section.tool
        self._when = section.when or {}
        self._then = _THEN[section.then]
        try:
            Draft202012Validator.check_schema(self._when)
        except SchemaError as error:
            raise StartupError(f"guards.{name}.when is no JSON Schema: {error.message}") from error

    def judge(self, arguments: Json, parameters: Json) -> Verdict:
        """It also applies to arguments that don't fit the tool's `parameters`, since a tool may read "90" as 90."""
        is_clear = _fits(self._when, arguments) is False and _fits(parameters, arguments)
        return None if is_clear else self._then


class Function:
    def __init__(self, name: str, section: GuardSection, directory: Path) -> None:
        self.stages = {*section.stages, *(["reasoning"] if "reply" in section.stages else [])}
        self._name = name
        self._seconds = section.timeout_seconds
        try:
            self._function = import_target(str(section.target), directory)
            inspect.signature(self._function).bind(None)
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}"
            raise StartupError(
                f"guards.{name}: {section.target} must be a function of one GuardInput. {cause}"
            ) from error
        # Its own, so that one that hangs holds up nothing else.
        self._threads = ThreadPoolExecutor(_THREADS, "guard")

    async def judge(self, given: GuardInput) -> Verdict:
        """Raises `GuardFailed` if the function raises, takes too long or returns no verdict."""
        try:
            async with asyncio.timeout(self._seconds):
                shown = replace(given, tenant=real_tenant(given.tenant), value=deepcopy(given.value))
                return _checked(await self._call(shown), given)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
                raise
            # Without the error's message, which may quote what was to be kept out.
            where = "".join(traceback.format_tb(error.__traceback__))
            logger.warning("The guard %s failed with %s, and so blocks\n%s", self._name, type(error).__name__, where)
            raise GuardFailed from None

    async def _call(self, given: GuardInput) -> object:
        if inspect.iscoroutinefunction(self._function):
            return await self._function(given)
        result = await asyncio.wrap_future(self._threads.submit(self._function, given))
        # A decorator may hide that a function is async.
        return await result if inspect.isawaitable(result) else result

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


def _checked(verdict: object, given: GuardInput) -> Verdict:
    if not isinstance(verdict, Verdict):
        raise TypeError("A guard returns None, Rewrite, Block, Retry, AskOwner or AskStaff.")
    if not isinstance(verdict, Rewrite):
        return verdict
    if isinstance(given.value, str) and not isinstance(verdict.value, str):
        raise TypeError("A guard rewrites a text as a text.")
    return Rewrite(storable_json(verdict.value))
