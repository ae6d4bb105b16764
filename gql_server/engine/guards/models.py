"""The wrapper of `Models` that lets nothing of an answer pass before the run's guards have seen it."""

from dataclasses import replace
from functools import partial

from gql_server.base.errors import RunFailure
from gql_server.base.tasks import outlast_outage
from gql_server.catalog.usage.calls import ModelCall, Purpose, StoredRequest
from gql_server.conversations.runs.rows import Run
from gql_server.conversations.runs.run_guards import RunGuards
from gql_server.engine.guards.redacting import Redacting
from gql_server.engine.guards.reviewing import GuardRefusal, Reviewing
from gql_server.engine.providers.interface import Request
from gql_server.engine.providers.labels import label
from gql_server.engine.providers.stored_messages import user_message
from gql_server.engine.worker.metering import store_finished_call, store_while_stopping
from gql_server.engine.worker.models import ModelsWrapper, Receiver


class GuardedModels(ModelsWrapper):
    async def ask(
        self, model: str, run: Run, request: Request, receive: Receiver, *, purpose: Purpose, stored: StoredRequest
    ) -> ModelCall:
        if not request.guards:
            return await self._inner.ask(model, run, request, receive, purpose=purpose, stored=stored)
        guards, history = RunGuards(self._backend, run, request.guards), request.history
        # An outside agent would repeat its calls.
        tries_left = self._backend.config.runs.output_attempts if (await self.provider_of(model)).is_model else 1
        while True:
            reviewing = Reviewing(guards, request, receive)
            redacting = Redacting(guards, reviewing.receive)
            call = await self._inner.ask(model, run, request, redacting.receive, purpose=purpose, stored=stored)
            try:
                await redacting.finish()
                await reviewing.finish()
                return call
            except RunFailure as failure:
                await outlast_outage(partial(store_finished_call, self._backend, call))
                tries_left -= 1
                if not (isinstance(failure, GuardRefusal) and failure.advice is not None and tries_left):
                    raise
                notice = label("notice", f"Your last answer was not sent. Write it again. {failure.advice}")
                request = replace(request, history=[*history, user_message("guard-advice", notice)])
            except BaseException:
                await store_while_stopping(self._backend, call)
                raise
