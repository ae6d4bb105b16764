"""What your app's backend does, as commands: `python backend.py COMMAND TENANT ...`. Only it has admins' keys."""

import os
import sys
import time
from pathlib import Path

import httpx2
import jwt

STORE = "mutation ($input: SetCredentialInput!) { setCredential(input: $input) { credential { id } } }"
COMPLETE = "mutation ($id: ID!, $result: JSON) { completeToolCall(id: $id, result: $result) { run { id } } }"


def as_admin(tenant: str, query: str, **variables: object) -> None:
    response = httpx2.post(
        "http://127.0.0.1:8000/graphql",
        json={"query": query, "variables": variables},
        headers={"Authorization": f"Bearer {Path(f'{tenant}.key').read_text().strip()}"},
        timeout=60,
    ).json()
    if "errors" in response:
        sys.exit(response["errors"][0]["message"])


def token(tenant: str, user: str) -> None:
    """Your backend makes this after it has checked who the person is."""
    claims = {"iss": "https://sales.example", "aud": "copilot", "exp": time.time() + 3600, "org": tenant, "sub": user}
    print(jwt.encode(claims, os.environ["JWT_SECRET"], "HS256"))


def model_key(tenant: str) -> None:
    as_admin(tenant, STORE, input={"provider": "local", "secret": input()})


def crm_token(tenant: str, user: str) -> None:
    as_admin(tenant, STORE, input={"toolServer": "crm", "owner": user, "secret": input()})


def printed(tenant: str, call_id: str) -> None:
    as_admin(tenant, COMPLETE, id=call_id, result="The report is printed and posted.")


if __name__ == "__main__":
    command, *arguments = sys.argv[1:]
    {"token": token, "model-key": model_key, "crm-token": crm_token, "printed": printed}[command](*arguments)
