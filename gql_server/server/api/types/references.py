"""Types by name, for the modules that they import in turn."""

from typing import TYPE_CHECKING, Annotated, TypeAlias

import strawberry

if TYPE_CHECKING:
    from gql_server.server.api.types.runs import Run
    from gql_server.server.api.types.sessions import Session

RunRef: TypeAlias = Annotated["Run", strawberry.lazy("gql_server.server.api.types.runs")]
SessionRef: TypeAlias = Annotated["Session", strawberry.lazy("gql_server.server.api.types.sessions")]
