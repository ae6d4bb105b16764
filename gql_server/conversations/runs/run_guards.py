"""The guards that bind one run."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from uuid import UUID, uuid5

from gql_server.base.tasks import outlast_outage
from gql_server.base.values import Json, storable_text
from gql_server.catalog.guards.interface import GuardInput, GuardStage
from gql_server.catalog.guards.judging import CalledTool, Judgement, verdict_on
from gql_server.catalog.guards.records import GuardVerdict, store_verdicts
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.rows import Run


def withheld(judgement: Judgement) -> str:
    """What stands in for a result that was refused."""
    return f"The call was made, but a guard withheld its result. {judgement.reason}".strip()


class RunGuards:
    """Judges values for the run, and stores the verdicts."""

    def __init__(self, backend: Backend, run: Run, names: Sequence[str]) -> None:
        self.names = names
        self._backend = backend
        self._run = run

    def needs_whole(self, stage: GuardStage) -> bool:
        return bool(self._backend.guards.beyond_patterns(self.names, stage))

    async def judge(
        self, stage: GuardStage, value: Json, tool: str | None = None, called: CalledTool | None = None
    ) -> Judgement:
        judgement = await self._backend.guards.judge(self.names, self._input(stage, value, tool), called)
        await self._store(judgement.verdicts)
        return judgement

    async def judge_file(self, stage: GuardStage, file_id: str, text: str) -> Judgement:
        """Judges an attachment's text. Each prompt reads it anew, so a verdict is stored once for its session."""
        judgement = await self._backend.guards.judge(self.names, self._input(stage, text))
        session = UUID(self._run.session_id)
        await self._store(
            [replace(one, id=str(uuid5(session, f"{file_id} {one.guard} {one.action}"))) for one in judgement.verdicts]
        )
        return judgement

    async def redact(self, stage: GuardStage, value: Json) -> Json:
        """Applies only the patterns."""
        judgement = self._backend.guards.redact(self.names, self._input(stage, value))
        await self._store(judgement.verdicts)
        return judgement.value

    async def record_rewrite(self, stage: GuardStage, guard: str) -> None:
        await self._store([verdict_on(self._input(stage, None), guard, "REWRITE")])

    def _input(self, stage: GuardStage, value: Json, tool: str | None = None) -> GuardInput:
        run = self._run
        return GuardInput(
            stage=stage,
            value=value,
            tenant=run.tenant_id,
            owner=run.owner,
            session_id=run.session_id,
            run_id=run.id,
            tool=tool and storable_text(tool),
        )

    async def _store(self, verdicts: list[GuardVerdict]) -> None:
        if verdicts:
            await outlast_outage(partial(store_verdicts, self._backend.db, verdicts))
