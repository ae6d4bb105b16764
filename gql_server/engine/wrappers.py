"""Puts together the `Models` and the `Toolbox` that a worker is handed.

Policy goes here, as a wrapper around one of them: a check on a model's output, or a rule for tool calls. The agent loop
knows none of it.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from gql_server.conversations.backend import Backend
from gql_server.engine.experiments.replay import ReplayToolbox, SandboxModels
from gql_server.engine.guards.models import GuardedModels
from gql_server.engine.guards.toolbox import GuardedToolbox
from gql_server.engine.tenant_keys import TenantModels
from gql_server.engine.tools.session_toolbox import SessionToolbox
from gql_server.engine.tools.toolbox import ConfiguredToolbox, Toolbox
from gql_server.engine.worker.models import MeteredModels, Models


@asynccontextmanager
async def open_models(backend: Backend) -> AsyncIterator[Models]:
    models = MeteredModels(backend)
    try:
        yield GuardedModels(backend, SandboxModels(backend, TenantModels(backend, models)))
    finally:
        await models.close()


@asynccontextmanager
async def open_toolbox(backend: Backend) -> AsyncIterator[Toolbox]:
    toolbox = ConfiguredToolbox(backend)
    try:
        yield GuardedToolbox(backend, ReplayToolbox(backend, SessionToolbox(backend, toolbox)))
    finally:
        await toolbox.close()
