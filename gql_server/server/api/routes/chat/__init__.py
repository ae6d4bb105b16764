"""The protocols that chat UIs speak, as adapters over the use cases in `runs` and a session's events.

`endpoint` admits a request, `threads` acts on it, and `following` tells what the turn then does. Each protocol's
module only translates.
"""

from starlette.routing import Route

from gql_server.server.api.gateway import Gateway
from gql_server.server.api.routes.chat import agui, ai_sdk, openai


def chat_routes(gateway: Gateway) -> list[Route]:
    return [*ai_sdk.routes(gateway), *agui.routes(gateway), *openai.routes(gateway)]
