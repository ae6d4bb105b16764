"""Gives each request to a model its tenant's own key, and keeps a provider from tenants that it is not for."""

from dataclasses import replace
from functools import partial

from gql_server.base.errors import misconfigured
from gql_server.base.sandboxes import real_tenant
from gql_server.base.tasks import outlast_outage
from gql_server.catalog.usage.calls import ModelCall, Purpose, StoredRequest
from gql_server.conversations.runs.rows import Run
from gql_server.engine.providers.interface import Request
from gql_server.engine.worker.models import ModelsWrapper, Receiver


class TenantModels(ModelsWrapper):
    """Adds the tenant's key. It wraps the metered models directly, so no other wrapper sees a key or lacks one."""

    async def ask(
        self, model: str, run: Run, request: Request, receive: Receiver, *, purpose: Purpose, stored: StoredRequest
    ) -> ModelCall:
        backend, tenant, provider = self._backend, real_tenant(run.tenant_id), model.partition(":")[0]
        if not backend.config.allows_provider(tenant, provider):
            raise misconfigured(f"This tenant has no provider '{provider}'. Change the agent's model.")
        if key := await outlast_outage(partial(backend.credentials.provider_key, tenant, provider)):
            request = replace(request, api_key=key)
        return await self._inner.ask(model, run, request, receive, purpose=purpose, stored=stored)
