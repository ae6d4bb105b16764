"""Finds the query of a request that gives only its id, as Apollo's automatic persisted queries do."""

from contextlib import suppress

from cachetools import LRUCache

from gql_server.base.config import Config
from gql_server.base.errors import ApiError, PersistedQueryNotFound
from gql_server.base.scope import Scope
from gql_server.server.api.execution import Engine, Operation, RequestErrors
from gql_server.server.api.transport.allow_list import AllowList, hash_of
from gql_server.server.api.transport.params import Params

# The key, and its place in the dictionary.
_BYTES_PER_ENTRY = 400


class PersistedQueries:
    """The queries of the manifests, and those that clients have registered, of which the least recently used go."""

    def __init__(self, config: Config) -> None:
        manifests = config.auth.allowed_operations
        self._allowed = None if manifests is None else AllowList(manifests, config.limits)
        # By tenant and hash, so that no tenant learns what another has asked.
        self._registered = LRUCache[tuple[str, str], str](config.limits.persisted_query_bytes, _size_of)

    async def prepare(self, engine: Engine, params: Params, scope: Scope) -> Operation:
        """Finds, allows and prepares a request's operation. Raises `RequestErrors`."""
        try:
            query = self._query_of(params, scope.tenant)
            if self._allowed and not scope.serves_customers:
                self._allowed.check(query)
        except ApiError as error:
            raise RequestErrors.of(error) from None
        operation = await engine.prepare(query, params.operation_name, scope)
        # Under any other id, such as a manifest's, the query runs but is not remembered.
        if params.query is not None and params.query_id and params.query_id == hash_of(query):
            with suppress(ValueError):  # it is larger than the whole cache
                self._registered[scope.tenant, params.query_id] = query
        return operation

    def _query_of(self, params: Params, tenant: str) -> str:
        id, query = params.query_id, params.query
        if query is not None:
            return query
        assert id is not None
        if self._allowed and (listed := self._allowed.find(id)):
            return listed
        if (tenant, id) not in self._registered:
            raise PersistedQueryNotFound
        return self._registered[tenant, id]


def _size_of(query: str) -> int:
    # The widest that Python stores a character. `sys.getsizeof` will not do: it can change while a string is kept.
    return _BYTES_PER_ENTRY + len(query) * (1 if query.isascii() else 4)
