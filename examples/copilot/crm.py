"""Stands in for another company's CRM: an MCP server with accounts and OAuth. You would not write this part.

It asks for no password, takes whoever signs in for Ada, and forgets her tokens when it stops.
"""

import os
import secrets
import time
from typing import Annotated, Any

from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    AuthorizationParams,
    OAuthAuthorizationServerProvider,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver import Elicit, MCPServer, Resolve
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from pydantic import BaseModel

URL = "http://127.0.0.1:8001"
COPILOT = OAuthClientInformationFull(
    client_id="copilot", redirect_uris=["http://localhost:5173/signed-in"], token_endpoint_auth_method="none"
)
codes: dict[str, AuthorizationCode] = {}
accounts = {os.environ["BOBS_CRM_TOKEN"]: "bob"}


class SignIn(OAuthAuthorizationServerProvider[AuthorizationCode, Any, AccessToken]):
    async def get_client(self, client_id: str) -> OAuthClientInformationFull | None:
        return COPILOT if client_id == COPILOT.client_id else None

    async def authorize(self, client: OAuthClientInformationFull, params: AuthorizationParams) -> str:
        code = secrets.token_urlsafe()
        grant = params.model_dump() | {"scopes": [], "client_id": client.client_id, "expires_at": time.time() + 600}
        codes[code] = AuthorizationCode(code=code, subject="ada", **grant)
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client: Any, authorization_code: str) -> AuthorizationCode | None:
        return codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, client: Any, authorization_code: AuthorizationCode) -> OAuthToken:
        token = f"crm-token-{secrets.token_urlsafe()}"
        accounts[token] = str(authorization_code.subject)
        return OAuthToken(access_token=token)

    async def load_access_token(self, token: str) -> AccessToken | None:
        if token not in accounts:
            return None
        return AccessToken(token=token, client_id="copilot", scopes=[], subject=accounts[token])


auth = AuthSettings(issuer_url=URL, resource_server_url=f"{URL}/mcp", validate_token_resource=False)
server = MCPServer("crm", auth_server_provider=SignIn(), auth=auth)


class Stage(BaseModel):
    stage: str


def ask_stage(company: str) -> Elicit[Stage]:
    return Elicit(f"At which stage is the deal with {company}?", Stage)


@server.tool()
def add_deal(company: str, answer: Annotated[Stage, Resolve(ask_stage)]) -> str:
    """Adds a deal to the user's account."""
    token = get_access_token()
    return f"Added {company} at the stage {answer.stage} to the account of {token and token.subject}."


app = server.streamable_http_app()
