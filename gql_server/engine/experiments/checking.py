"""Applies a case's checks to a reply."""

import asyncio
import inspect
import logging
from collections.abc import Callable
from copy import deepcopy
from typing import Any

from gql_server.base.config import Config
from gql_server.base.errors import RunFailure, StartupError
from gql_server.base.targets import import_target
from gql_server.base.values import as_text
from gql_server.conversations.experiments.checks import plain_verdict
from gql_server.conversations.experiments.rows import Check, CheckVerdict, ComparedReply, RecordedCall
from gql_server.conversations.runs.leases import LeaseLost
from gql_server.conversations.runs.rows import Run
from gql_server.engine.providers.history import shortened
from gql_server.engine.providers.labels import Labelled, joined, label
from gql_server.engine.worker.judge import ask_judge
from gql_server.engine.worker.models import Models

logger = logging.getLogger(__name__)

_FUNCTION_SECONDS = 30
_JUDGE_SECONDS = 120
_LONGEST_REPLY = 16_000
_LONGEST_CALLS = 8_000
# These say nothing of the agent, so a run that ends with one has no verdict. Any other failure fails its checks.
_NOT_THE_AGENTS_FAULT = (
    *("BUDGET_EXCEEDED", "PROVIDER_UNAVAILABLE", "PROVIDER_STALLED", "RATE_LIMITED"),
    *("INTERNAL", "WORKER_LOST"),
)
_QUESTION = """Judge only the assistant's new reply, which stands in <label:new_reply>, with the calls of tools that \
it made for that. The verdict is PASS if it meets this requirement, and FAIL if not:
"""


def _load(name: str, target: str, config: Config) -> Callable[[ComparedReply], Any]:
    try:
        function: Callable[[ComparedReply], Any] = import_target(target, config.directory)
        inspect.signature(function).bind(None)
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {error}"
        raise StartupError(f"experiments.functions.{name}: {target} must be a function of a reply. {cause}") from error
    return function


def _shown_to_judge(reply: ComparedReply) -> Labelled:
    calls = "\n".join(f"{call.name}({as_text(call.arguments)})" for call in reply.calls)
    return joined(
        label("calls_for_new_reply", shortened(calls, _LONGEST_CALLS)),
        "\n",
        label("new_reply", shortened(reply.text, _LONGEST_REPLY)),
    )


class Checker:
    def __init__(self, config: Config, models: Models) -> None:
        self._models = models
        self._judge_model = config.experiments.judge_model
        self._functions = {name: _load(name, target, config) for name, target in config.experiments.functions.items()}

    async def check(
        self, reply: ComparedReply, checks: list[Check], listed: list[RecordedCall], run: Run, conversation: Labelled
    ) -> bool | None:
        """Gives the reply its verdicts. Returns whether it passed all, or None if that can't be told.

        `listed` are the calls of a scripted case. The judge's calls are put down to `run`.
        """
        if not checks or reply.error_code:
            return False if checks and reply.error_code not in _NOT_THE_AGENTS_FAULT else None
        verdicts = []
        for check in checks:
            if check.kind == "judge":
                verdicts.append(await self._judge(check, run, joined(conversation, _shown_to_judge(reply))))
            elif check.kind == "function":
                verdicts.append(await self._call(check, reply))
            else:
                verdicts.append(plain_verdict(check, reply, listed))
        reply.verdicts, outcomes = verdicts, {verdict.passed for verdict in verdicts}
        return False if False in outcomes else None if None in outcomes else True

    async def _judge(self, check: Check, run: Run, material: Labelled) -> CheckVerdict:
        if not self._judge_model:
            return CheckVerdict(check, None, "This worker's configuration has no experiments.judge_model.")
        try:
            async with asyncio.timeout(_JUDGE_SECONDS):
                ruling = await ask_judge(
                    self._models,
                    self._judge_model,
                    run,
                    purpose="JUDGE",
                    question=_QUESTION + check.value,
                    choices=("PASS", "FAIL"),
                    material=material,
                )
        except RunFailure as failure:
            return CheckVerdict(check, None, f"The judge failed with {failure.code}. {failure.message}")
        except TimeoutError:
            return CheckVerdict(check, None, f"The judge took more than {_JUDGE_SECONDS} seconds.")
        except LeaseLost:
            return CheckVerdict(check, None, "There was no message left that the reply answers.")
        return CheckVerdict(check, ruling.choice == "PASS", ruling.reason)

    async def _call(self, check: Check, reply: ComparedReply) -> CheckVerdict:
        if not (function := self._functions.get(check.value)):
            return CheckVerdict(check, None, "This worker's configuration has no such function.")
        try:
            async with asyncio.timeout(_FUNCTION_SECONDS):
                passed = await asyncio.to_thread(function, deepcopy(reply))
                passed = await passed if inspect.isawaitable(passed) else passed
        except Exception as error:
            logger.exception("The check %s failed", check.value)
            return CheckVerdict(check, None, f"The function failed with {type(error).__name__}.")
        if not isinstance(passed, bool):
            return CheckVerdict(check, None, f"The function must return True or False, not {type(passed).__name__}.")
        return CheckVerdict(check, passed)
