"""Measures one request to a model, and keeps its record: admitted by the budgets before, and completed after."""

import asyncio
import logging
import math
import random
import time
from contextlib import suppress
from functools import partial

import orjson

from gql_server.base.clock import database_time
from gql_server.base.config import Config
from gql_server.base.errors import PASSING_FAULTS, NotFound, RunFailure, misconfigured
from gql_server.base.scope import Scope
from gql_server.base.tasks import outlast_outage
from gql_server.base.token_estimates import estimated_tokens
from gql_server.base.values import new_id
from gql_server.catalog.usage.budgets import BudgetExceeded, announce_refusal
from gql_server.catalog.usage.calls import AFTER_THE_RUN, ModelCall, Purpose, StoredRequest, finish_call, start_call
from gql_server.catalog.usage.prices import Tariff, TokenCounts
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.ending import stored_error
from gql_server.conversations.runs.leases import LeaseLost
from gql_server.conversations.runs.rows import Run
from gql_server.conversations.sessions.change import SessionChange, lock_session
from gql_server.engine.providers.interface import (
    HeldBack,
    InputCounted,
    ProviderEvent,
    Reasoning,
    Request,
    Text,
    ToolCall,
    ToolStarted,
    Truncated,
    Usage,
)
from gql_server.engine.worker.metrics import FIRST_OUTPUT_SECONDS
from gql_server.engine.worker.prompt.fitting import size_of

logger = logging.getLogger(__name__)

_LARGEST_COUNT = 2**31 - 1
_LONGEST_WAIT_FOR_ROOM = 1.0
BUDGET_WAIT_SECONDS = 5
_LAST_WRITE_SECONDS = 2


def _bounded(tokens: int, most: int = _LARGEST_COUNT) -> int:
    """Clamps a count of tokens, which another server has reported, to what a column holds."""
    return min(max(int(tokens), 0), most)


def _counts_in(reports: list[Usage]) -> TokenCounts:
    def total(attribute: str, most: int = _LARGEST_COUNT) -> int:
        return _bounded(sum(_bounded(getattr(usage, attribute)) for usage in reports), most)

    read = total("input_tokens")
    cached = total("cached_input_tokens", read)
    cache_write = total("cache_write_tokens", read - cached)
    return TokenCounts(read, total("output_tokens"), cached, cache_write, total("cache_write_1h_tokens", cache_write))


def _stated_cost(reports: list[Usage]) -> float | None:
    costs = [usage.cost for usage in reports if usage.cost is not None and 0 <= usage.cost < math.inf]
    return sum(costs) if len(costs) == len(reports) else None


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))


class NoRoomForCall(Exception):
    """The owner's other calls keep this one waiting, so its run should give up its place in the worker."""


class Meter:
    def __init__(
        self, config: Config, run: Run, model: str, purpose: Purpose, request: Request, tariff: Tariff | None
    ) -> None:
        lease_number = None if purpose in AFTER_THE_RUN else run.lease_number
        place = run.tenant_id, new_id(), run.session_id, run.id, lease_number
        self.call = ModelCall(*place, run.owner, run.agent_id, model, purpose, database_time())
        self._tariff = tariff
        self._has_own_price = model in config.prices
        self._reported: list[Usage] = []
        sent = len(request.instructions.encode()) + len(orjson.dumps(request.tools)) + size_of(request.history)
        # What is known of the prompt before the answer's end.
        self._prompt = TokenCounts(estimated_tokens(sent))
        # In bytes. A model's tool call is seen twice: as it streams, and whole.
        self._text_size = self._held_back_size = self._calls_size = 0
        self._was_cut = False
        self._count(self._prompt)

    async def start(self, backend: Backend, request: StoredRequest) -> None:
        """Records the call once the budgets allow it. Raises `RunFailure`, `LeaseLost` or `NoRoomForCall`."""
        call, wait, deadline = self.call, 0.05, time.monotonic() + BUDGET_WAIT_SECONDS
        start = partial(start_call, backend.db, call, request, backend.config.limits.calls_per_budget)
        while (admission := await outlast_outage(start)) == "WAIT":
            if call.purpose not in AFTER_THE_RUN and time.monotonic() > deadline:
                raise NoRoomForCall
            await asyncio.sleep(wait * random.uniform(0.5, 1))
            call.started_at, wait = database_time(), min(wait * 2, _LONGEST_WAIT_FOR_ROOM)
        if admission == "LEASE_LOST":
            raise LeaseLost
        if isinstance(admission, BudgetExceeded):
            if admission.cause == "UNPRICED":
                raise misconfigured(
                    f"A budget in dollars applies, and {call.model} has no known price. "
                    f'Give it one under [prices."{call.model}"]; 0 is allowed.'
                )
            await outlast_outage(partial(announce_refusal, backend.db, backend.config, admission))
            raise RunFailure(admission.code, admission.message)
        backend.call_counter.note_call()

    def see(self, event: ProviderEvent) -> None:
        match event:
            case Text() | Reasoning():
                self._text_size += _size(event.text)
            case HeldBack():
                self._held_back_size += event.size
            case ToolCall() | ToolStarted():
                self._calls_size += _size(event.name + str(event.arguments))
            case Truncated():
                self._was_cut = True
            case Usage():
                self._reported.append(event)
                return
            case InputCounted():
                self._prompt = _counts_in([event.usage])
                return
        if (call := self.call).first_output_at is None:
            call.first_output_at = database_time()
            seconds = (call.first_output_at - call.started_at).total_seconds()
            FIRST_OUTPUT_SECONDS.labels(call.model.partition(":")[0]).observe(seconds)

    def finish(self, error_code: str | None = None) -> None:
        call, reported = self.call, self._reported
        call.finished_at, call.error_code = database_time(), error_code
        if not error_code:
            call.finish_reason = "LENGTH" if self._was_cut else "STOP"
        counts = _counts_in(reported)
        if any(counts):  # some servers send zeros when they don't count
            call.usage_estimated = False
            self._count(counts)
            if not self._has_own_price and (cost := _stated_cost(reported)) is not None:
                call.cost = cost
        elif error_code in (None, "ABORTED") or call.first_output_at:
            received = self._text_size + max(self._held_back_size, self._calls_size)
            self._count(self._prompt._replace(output=estimated_tokens(received)))
        else:  # a request that failed before any output is not billed
            self._count(TokenCounts())

    def _count(self, tokens: TokenCounts) -> None:
        call = self.call
        call.input_tokens, call.output_tokens, call.cached_input_tokens, call.cache_write_tokens, _ = tokens
        call.cost = self._tariff(tokens) if self._tariff else None


def announce_usage(change: SessionChange, call: ModelCall) -> None:
    """Tells subscribers of what a call's end changes: its run, and the tokens of its session."""
    change.emit("RUN_CHANGED", call.run_id)
    if not call.usage_estimated and call.purpose not in AFTER_THE_RUN:
        change.announce_session()


async def store_finished_call(backend: Backend, call: ModelCall, error_message: str | None = None) -> None:
    """Stores a call's end in a transaction of its own, which needs neither the lease nor the session."""
    async with backend.db.transaction() as tx:
        with suppress(NotFound):
            announce_usage(await lock_session(backend, tx, Scope.admin(call.tenant_id), call.session_id), call)
        await finish_call(tx, call, error_message and stored_error(error_message))


async def store_while_stopping(backend: Backend, call: ModelCall) -> None:
    """Tries once, briefly, to store a call's end. If that fails, the call is closed later with its estimate."""
    try:
        async with asyncio.timeout(_LAST_WRITE_SECONDS):
            await store_finished_call(backend, call)
    except (*PASSING_FAULTS, TimeoutError):
        logger.warning("A model call's usage could not be stored, so it is estimated", extra={"run_id": call.run_id})
