"""Has guards judge what a user sends, before it is stored.

Which guards apply is known only under the session's lock, where nothing slow may run. So a transaction that meets a
value that needs a function is rolled back, the value is judged, and the transaction is run again with the result.
"""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import replace
from typing import Any, Concatenate, ParamSpec, TypeVar

from gql_server.base.errors import GuardBlocked
from gql_server.base.values import Json
from gql_server.catalog.agents.serving import served_agents
from gql_server.catalog.guards.interface import GuardInput, GuardStage
from gql_server.catalog.guards.judging import Judgement
from gql_server.catalog.guards.records import GUARD_VERDICTS, store_verdicts
from gql_server.conversations.backend import Backend
from gql_server.conversations.sessions.change import SessionChange

Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")


class _NotJudged(Exception):
    def __init__(self, guards: Sequence[str], given: GuardInput, field: str) -> None:
        self.guards, self.given, self.field = guards, given, field


class Screen:
    """The guards' judgements for one request."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        # The guards that have changed a value.
        self.rewriters: set[str] = set()
        self._judged: dict[str, tuple[Sequence[str], Json, Judgement]] = {}

    def passed(
        self,
        change: SessionChange,
        guards: Sequence[str],
        value: Json,
        field: str,
        stage: GuardStage = "message",
        tool: str | None = None,
    ) -> Json:
        """Gives the value as these guards let it pass, and adds their verdicts to the change."""
        if not (guards and value):
            return value
        session = change.session
        session_id = None if change.is_new else session.id
        given = GuardInput(
            stage=stage, value=value, tenant=session.tenant_id, owner=session.owner, session_id=session_id, tool=tool
        )
        if (judged := self._judged.get(field)) and judged[:2] == (guards, value):
            judgement = judged[2]
        elif self._backend.guards.is_quick(guards, given):
            judgement = self._backend.guards.redact(guards, given)
        else:
            raise _NotJudged(guards, given, field)
        for verdict in judgement.verdicts:
            change.tx.put(GUARD_VERDICTS, replace(verdict, session_id=session.id))
            self.rewriters.add(verdict.guard)
        return judgement.value

    async def run(self, transaction: Callable[[], Awaitable[Result]]) -> Result:
        """Runs a whole transaction that calls `passed`, as often as that takes. Raises `GuardBlocked`."""
        while True:
            try:
                return await transaction()
            except _NotJudged as pending:
                guards, given, field = pending.guards, pending.given, pending.field
            judgement = await self._backend.guards.judge(guards, given)
            if judgement.refusal:
                await store_verdicts(self._backend.db, judgement.verdicts)
                raise GuardBlocked(judgement.reason or f"A guard refused this {field}.", field=field)
            self._judged[field] = guards, given.value, judgement


def screened(
    transaction: Callable[Concatenate[Screen, Backend, Arguments], Awaitable[Result]],
) -> Callable[Concatenate[Backend, Arguments], Coroutine[Any, Any, Result]]:
    """Gives a `Screen` to a function that stores what a user wrote, and repeats it as that needs."""

    async def run(backend: Backend, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        screen = Screen(backend)
        return await screen.run(lambda: transaction(screen, backend, *args, **kwargs))

    return run


async def guards_in(change: SessionChange, agent_id: str | None = None) -> list[str]:
    """The guards of the session's agents and of one more, for what is addressed to none of them in particular."""
    session = change.session
    ids = sorted({*session.agent_ids, *filter(None, [agent_id])})
    agents = await served_agents(change.tx, session.tenant_id, session.recipient, ids)
    return list(dict.fromkeys(name for agent in agents for name in agent.guards))
