"""Measures one request to a model, and keeps its record: admitted by the budgets before, and completed after."""

import asyncio
import logging
import random
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import orjson

from gql_server.base.errors import PASSING_FAULTS, NotFound, RunFailure
from gql_server.base.scope import Scope
from gql_server.base.tasks import outlast_outage
from gql_server.base.token_estimates import estimated_tokens
from gql_server.base.values import new_id
from gql_server.catalog.usage.budgets import Budget, BudgetExceeded, announce_refusal
from gql_server.catalog.usage.calls import ModelCall, Purpose, StoredRequest, finish_call, start_call
from gql_server.catalog.usage.prices import Tariff
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.ending import stored_error
from gql_server.conversations.runs.leases import LeaseLost
from gql_server.conversations.runs.rows import Run
from gql_server.conversations.sessions.change import lock_session
from gql_server.engine.providers.interface import (
    InputCounted,
    ProviderEvent,
    Reasoning,
    Request,
    Text,
    ToolCall,
    Truncated,
    Usage,
)
from gql_server.engine.worker.metrics import FIRST_OUTPUT_SECONDS
from gql_server.engine.worker.prompt.fitting import size_of

logger = logging.getLogger(__name__)

_LARGEST_COUNT = 2**31 - 1
_LONGEST_WAIT_FOR_ROOM = 1.0
PATIENCE_SECONDS = 5
_LAST_WRITE_SECONDS = 2


def _bounded(tokens: int, most: int = _LARGEST_COUNT) -> int:
    """The counts are another server's word."""
    return min(max(int(tokens), 0), most)


class NoRoomForCall(Exception):
    """The owner's other calls keep this one waiting, so its run should give up its place in the worker."""


class Meter:
    def __init__(self, run: Run, model: str, purpose: Purpose, request: Request, tariff: Tariff | None) -> None:
        lease_number = None if purpose == "TITLE" else run.lease_number
        place = run.tenant_id, new_id(), run.session_id, run.id, lease_number
        self.call = ModelCall(*place, run.owner, run.agent_id, model, purpose, datetime.now(UTC))
        self._tariff = tariff
        self._reported: list[Usage] = []
        self._sent = len(request.instructions.encode()) + len(orjson.dumps(request.tools)) + size_of(request.history)
        self._received = 0
        self._was_cut = False
        self._count(estimated_tokens(self._sent), 0, 0)

    async def start(self, backend: Backend, request: StoredRequest) -> None:
        """Waits while the owner has too many calls in flight. Raises `RunFailure`, `LeaseLost` or `NoRoomForCall`."""
        call, wait, deadline = self.call, 0.05, time.monotonic() + PATIENCE_SECONDS
        start = partial(start_call, backend.db, call, request, backend.config.limits.calls_per_budget)
        while (verdict := await outlast_outage(start)) == "TOO_MANY_CALLS":
            if call.purpose != "TITLE" and time.monotonic() > deadline:
                raise NoRoomForCall
            await asyncio.sleep(wait * random.uniform(0.5, 1))
            call.started_at, wait = datetime.now(UTC), min(wait * 2, _LONGEST_WAIT_FOR_ROOM)
        if verdict == "LEASE_LOST":
            raise LeaseLost
        if isinstance(verdict, Budget):
            refusal = BudgetExceeded(call.tenant_id, verdict)
            await outlast_outage(partial(announce_refusal, backend.db, backend.config, refusal))
            raise RunFailure(refusal.code, refusal.message)

    def see(self, event: ProviderEvent) -> None:
        if isinstance(event, InputCounted):
            return
        if isinstance(event, Text | Reasoning):
            self._received += len(event.text)
        elif isinstance(event, Usage):
            self._reported.append(event)
            return
        elif isinstance(event, ToolCall):
            self._received += len(event.name) + len(str(event.arguments))
        elif isinstance(event, Truncated):
            self._was_cut = True
        if (call := self.call).first_output_at is None:
            call.first_output_at = datetime.now(UTC)
            seconds = (call.first_output_at - call.started_at).total_seconds()
            FIRST_OUTPUT_SECONDS.labels(call.model.partition(":")[0]).observe(seconds)

    def finish(self, error_code: str | None = None) -> None:
        call, reported = self.call, self._reported
        call.finished_at, call.error_code = datetime.now(UTC), error_code
        if not error_code:
            call.finish_reason = "LENGTH" if self._was_cut else "STOP"
        read = _bounded(sum(_bounded(usage.input_tokens) for usage in reported))
        written = _bounded(sum(_bounded(usage.output_tokens) for usage in reported))
        if read or written:  # some servers send zeros when they don't count
            call.usage_estimated = False
            self._count(read, written, _bounded(sum(usage.cached_input_tokens for usage in reported), read))
        elif error_code in (None, "ABORTED") or call.first_output_at:
            self._count(call.input_tokens, estimated_tokens(self._received), 0)
        else:  # a request that failed before any output is not billed
            self._count(0, 0, 0)

    def _count(self, read: int, written: int, cached: int) -> None:
        call = self.call
        call.input_tokens, call.output_tokens, call.cached_input_tokens = read, written, cached
        call.cost = self._tariff(read, written, cached) if self._tariff else None


async def store_finished_call(backend: Backend, call: ModelCall, error_message: str | None = None) -> None:
    """In a transaction of its own, which needs neither the lease nor the session."""
    async with backend.db.transaction() as tx:
        with suppress(NotFound):
            change = await lock_session(backend, tx, Scope.admin(call.tenant_id), call.session_id)
            change.emit("RUN_CHANGED", call.run_id)
        await finish_call(tx, call, error_message and stored_error(error_message))


async def store_while_stopping(backend: Backend, call: ModelCall) -> None:
    """One short try. If it fails, the call is closed later with its estimate."""
    try:
        async with asyncio.timeout(_LAST_WRITE_SECONDS):
            await store_finished_call(backend, call)
    except (*PASSING_FAULTS, TimeoutError):
        logger.warning("A model call's usage could not be stored, so it is estimated", extra={"run_id": call.run_id})
