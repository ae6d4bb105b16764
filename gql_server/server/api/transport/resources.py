"""What the transports share while the server runs."""

from dataclasses import dataclass
from functools import partial

from gql_server.catalog.auth.caller import Caller
from gql_server.conversations.backend import Backend
from gql_server.conversations.transfer.limiter import TransferLimiter
from gql_server.server.api.authenticator import Authenticator
from gql_server.server.api.context import Context
from gql_server.server.api.execution import Engine, Operation, Results
from gql_server.server.api.transport.connections import Connections
from gql_server.server.api.transport.params import Params
from gql_server.server.api.transport.persisted import PersistedQueries
from gql_server.server.api.transport.viewing import require_only_viewing


@dataclass(frozen=True, slots=True)
class ApiResources:
    backend: Backend
    engine: Engine
    persisted: PersistedQueries
    authenticator: Authenticator
    connections: Connections
    transfers: TransferLimiter

    async def prepare(self, params: Params, caller: Caller) -> Operation:
        operation = await self.persisted.prepare(self.engine, params, caller.viewer or caller.scope)
        if caller.viewer:
            require_only_viewing(operation)
        return operation

    async def execute(self, operation: Operation, params: Params, caller: Caller) -> bytes:
        return await self.engine.execute(operation, params.variables, Context(self.backend, caller), params.extensions)

    async def subscribe(self, operation: Operation, params: Params, caller: Caller) -> Results:
        make_context = partial(Context, self.backend, caller)
        return await self.engine.subscribe(operation, params.variables, make_context, params.extensions)
