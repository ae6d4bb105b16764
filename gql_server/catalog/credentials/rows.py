"""A stored secret, and what it is for."""

import hashlib
import os
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

import orjson

from gql_server.base.config import HOSTED_PROVIDERS, AguiProvider, Config, HostedProvider, OpenAIProvider
from gql_server.storage.db.tables import Table

CredentialKind = Literal["PROVIDER", "TOOL_SERVER"]


class Slot(NamedTuple):
    """The place of one secret."""

    tenant: str
    # Empty for a provider's key.
    owner: str
    kind: CredentialKind
    # Of the provider or the tool server.
    name: str
    # Names a step of a sign-in. Empty for the credential itself.
    step: str = ""

    def context(self, destination: str) -> bytes:
        """What the encryption binds a secret to, so that it is of no use in another row or for another URL."""
        return orjson.dumps([*self, destination])


@dataclass(slots=True)
class Credential:
    tenant_id: str
    owner: str
    kind: CredentialKind
    name: str
    step: str
    id: str
    is_grant: bool
    destination: str
    key_id: str
    ciphertext: bytes = field(repr=False)
    created_at: datetime

    @property
    def slot(self) -> Slot:
        return Slot(self.tenant_id, self.owner, self.kind, self.name, self.step)


CREDENTIALS = Table("credentials", Credential)


def destination_of(config: Config, slot: Slot) -> str | None:
    """A digest of the URL that this slot's secret would be sent to. None if nothing of that name takes one."""
    if slot.kind == "PROVIDER":
        url = _provider_url(config, slot.name) if config.allows_provider(slot.tenant, slot.name) else None
    else:
        server = config.tool_servers.get(slot.name)
        url = server.url if server and server.auth == "user" and server.allows(slot.tenant) else None
    return url and hashlib.sha256(url.encode()).hexdigest()


def _provider_url(config: Config, name: str) -> str | None:
    match section := config.providers.get(name):
        case OpenAIProvider():
            return section.base_url
        case AguiProvider():
            return section.url
        case HostedProvider() | None if name in HOSTED_PROVIDERS:
            # The variable by which the vendor's SDK is sent elsewhere.
            variable = "GOOGLE_GEMINI_BASE_URL" if name == "google" else f"{name.upper()}_BASE_URL"
            return os.environ.get(variable) or f"hosted:{name}"
    return None
