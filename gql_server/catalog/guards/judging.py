"""Runs an agent's guards over one value."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import orjson

from gql_server.base.clock import database_time
from gql_server.base.config import Config
from gql_server.base.values import Json, new_id, storable_text
from gql_server.catalog.guards.custom import Function, GuardFailed, Rule
from gql_server.catalog.guards.interface import (
    Approver,
    AskOwner,
    AskStaff,
    Block,
    GuardInput,
    GuardStage,
    Retry,
    Rewrite,
    Verdict,
)
from gql_server.catalog.guards.patterns import PATTERNS
from gql_server.catalog.guards.records import GuardAction, GuardVerdict

# Patterns take at most a few milliseconds for so many bytes.
_QUICK_SIZE = 4_096


class CalledTool(NamedTuple):
    """What a rule needs to know of a call's tool."""

    # Every name by which a rule may mean it, its server's among them.
    names: Collection[str] = ()
    parameters: Json = True


@dataclass(slots=True)
class Judgement:
    """What all guards together made of a value."""

    # After the rewrites.
    value: Json
    refusal: Block | Retry | None = None
    approver: Approver | None = None
    # For the caller to store. The last is that of the refusal, if there is one.
    verdicts: list[GuardVerdict] = field(default_factory=list)

    @property
    def reason(self) -> str:
        """What the guard that refused has said, if anything."""
        refusal = self.refusal or Block()
        return storable_text(str(refusal.advice if isinstance(refusal, Retry) else refusal.reason))


def verdict_on(given: GuardInput, guard: str, action: GuardAction) -> GuardVerdict:
    return GuardVerdict(
        given.tenant, new_id(), given.session_id, given.run_id, guard, given.stage, action, given.tool, database_time()
    )


def is_short(value: Json) -> bool:
    """Whether patterns are done with it so soon that they need no thread."""
    return len(value if isinstance(value, str) else orjson.dumps(value)) <= _QUICK_SIZE


class Guards:
    """The built-in and the configured guards. Patterns go first, then functions as listed, then rules."""

    def __init__(self, config: Config) -> None:
        sections = config.guards.items()
        self._rules = {name: Rule(name, section) for name, section in sections if section.tool}
        self._functions = {
            name: Function(name, section, config.directory) for name, section in sections if section.target
        }

    def beyond_patterns(self, names: Sequence[str], stage: GuardStage) -> list[str]:
        """Gives the guards that need the whole value at this stage. An unconfigured one blocks at every stage."""
        return [name for name in names if name not in PATTERNS and self._watches(name, stage)]

    def _watches(self, name: str, stage: GuardStage) -> bool:
        if name in self._rules:
            return stage == "arguments"
        return name not in self._functions or stage in self._functions[name].stages

    def is_quick(self, names: Sequence[str], given: GuardInput) -> bool:
        """Whether `redact` is all that there is to do, and so fast that a lock may be held meanwhile."""
        return not self.beyond_patterns(names, given.stage) and is_short(given.value)

    def redact(self, names: Sequence[str], given: GuardInput) -> Judgement:
        """Applies only the patterns among these guards."""
        judgement = Judgement(given.value)
        for name in names:
            if name in PATTERNS and (redacted := PATTERNS[name].redact(judgement.value)) != judgement.value:
                judgement.value = redacted
                judgement.verdicts.append(verdict_on(given, name, "REWRITE"))
        return judgement

    async def judge(self, names: Sequence[str], given: GuardInput, tool: CalledTool | None = None) -> Judgement:
        """Stops at the first guard that refuses. Rules go last, so that they see the arguments that the tool gets."""
        short = is_short(given.value)
        judgement = self.redact(names, given) if short else await asyncio.to_thread(self.redact, names, given)
        for name in sorted(self.beyond_patterns(names, given.stage), key=self._rules.__contains__):
            try:
                verdict = await self._verdict(name, replace(given, value=judgement.value), tool or CalledTool())
                action = _apply(verdict, judgement, given.stage)
            except GuardFailed:
                judgement.refusal, action = Block("It could not be checked. Try again later."), "FAIL"
            if action:
                judgement.verdicts.append(verdict_on(given, name, action))
            if judgement.refusal:
                break
        return judgement

    async def _verdict(self, name: str, given: GuardInput, tool: CalledTool) -> Verdict:
        if rule := self._rules.get(name):
            return rule.judge(given.value, tool.parameters) if rule.tool in (given.tool, *tool.names) else None
        if function := self._functions.get(name):
            return await function.judge(given)
        raise GuardFailed

    async def aclose(self) -> None:
        for function in self._functions.values():
            function.close()


def _apply(verdict: Verdict, judgement: Judgement, stage: GuardStage) -> GuardAction | None:
    """A verdict that has no meaning at this stage blocks."""
    match verdict:
        case None:
            return None
        case Rewrite(value):
            before, judgement.value = judgement.value, value
            return "REWRITE" if value != before else None
        case AskStaff() if stage == "arguments":
            judgement.approver = "STAFF"
            return "ASK_STAFF"
        case AskOwner() if stage == "arguments":
            judgement.approver = judgement.approver or "OWNER"
            return "ASK_OWNER"
        case Retry() if stage in ("arguments", "reply"):
            judgement.refusal = verdict
            return "RETRY"
    judgement.refusal = verdict if isinstance(verdict, Block) else Block()
    return "BLOCK"
