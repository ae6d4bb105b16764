"""An MCP server that knows its callers, and the OAuth server that signs them in. Both are the MCP SDK's own."""

import asyncio
import secrets
import socket
from contextlib import asynccontextmanager
from urllib.parse import parse_qs, urlsplit

import httpx2
import uvicorn
from mcp.server import MCPServer
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver.exceptions import ToolError
from mcp.shared.auth import OAuthToken

from gql_server.testing.waiting import eventually

REDIRECT_URL = "http://127.0.0.1/signed-in/crm"


class Grants:
    """Codes and refresh tokens work once."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.refreshes = 0
        # Every token that was ever given out.
        self.issued = []
        # Who is signed in at the browser that opens the next link.
        self.at_browser = None

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        if not self.at_browser:
            return construct_redirect_uri(str(params.redirect_uri), error="access_denied", state=params.state)
        code = secrets.token_hex()
        fields = params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = AuthorizationCode(
            code=code, scopes=[], expires_at=2**32, client_id=client.client_id, subject=self.at_browser, **fields
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.get(code)

    async def exchange_authorization_code(self, client, code):
        return self.issue(self.codes.pop(code.code).subject, client.client_id)

    async def load_refresh_token(self, client, token):
        self.refreshes += 1
        return self.refresh.get(token)

    async def exchange_refresh_token(self, client, token, scopes):
        return self.issue(self.refresh.pop(token.token).subject, client.client_id)

    async def load_access_token(self, token):
        return self.access.get(token)

    def issue(self, subject, client_id="app"):
        access, refresh = secrets.token_hex(), secrets.token_hex()
        self.issued += [access, refresh]
        self.access[access] = AccessToken(token=access, client_id=client_id, scopes=[], subject=subject)
        self.refresh[refresh] = RefreshToken(token=refresh, client_id=client_id, scopes=[], subject=subject)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)

    def expire(self):
        self.access.clear()

    def revoke(self):
        self.access.clear()
        self.refresh.clear()


class _Server(MCPServer):
    async def list_tools(self):
        tools = await super().list_tools()
        return [tool for tool in tools if tool.name != "close_books" or get_access_token().subject == "boss"]


class Crm:
    def __init__(self, origin):
        self.url = f"{origin}/mcp"
        self.section = {"url": self.url, "auth": "user", "oauth": {"redirect_url": REDIRECT_URL}, "wait_seconds": 60}
        self.grants = Grants()
        # The account that each call of `add_note` acted as.
        self.notes = []
        settings = AuthSettings(
            issuer_url=origin,
            resource_server_url=self.url,
            validate_token_resource=False,
            client_registration_options=ClientRegistrationOptions(enabled=True),
        )
        server = _Server("crm", auth_server_provider=self.grants, auth=settings)

        @server.tool()
        async def add_note() -> str:
            self.notes.append(get_access_token().subject)
            return f"Noted as {self.notes[-1]}."

        @server.tool()
        async def complain() -> str:
            raise ToolError(f"The token {get_access_token().token} may not do that.")

        @server.tool()
        async def close_books() -> str:
            return "Closed."

        self.app = server.streamable_http_app()

    async def open_link(self, url, as_account):
        """The URL that a browser is sent back to. Without an account, the user declines."""
        assert parse_qs(urlsplit(url).query)["code_challenge_method"] == ["S256"]
        self.grants.at_browser = as_account
        async with httpx2.AsyncClient() as http:
            return (await http.get(url)).headers["location"]


@asynccontextmanager
async def running_crm():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        crm = Crm(f"http://127.0.0.1:{listener.getsockname()[1]}")
        server = uvicorn.Server(uvicorn.Config(crm.app, log_config=None, ws="none", timeout_graceful_shutdown=1))
        serving = asyncio.create_task(server._serve([listener]))  # `serve` would take over the signals

        async def has_started():
            return server.started

        await eventually(has_started)
        try:
            yield crm
        finally:
            server.should_exit = True
            await serving
