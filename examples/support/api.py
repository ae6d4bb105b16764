"""Calls the server from the shop's own programs."""

import os
from typing import Any

import httpx2
from sign_in import token_for

# Owns the sessions in which digests are written. No person may be able to sign in under this name.
DIGEST_OWNER = "job:digest"


class ApiError(Exception):
    """The server refused an operation."""


def call_as(subject: str, role: str, query: str, /, **variables: object) -> Any:
    """Returns the value of the operation's one root field."""
    response = httpx2.post(
        os.environ.get("SERVER_URL", "http://127.0.0.1:8000") + "/graphql",
        json={"query": query, "variables": variables},
        headers={"Authorization": f"Bearer {token_for(subject, role)}"},
        timeout=60,
    ).json()
    if "errors" in response:
        raise ApiError(response["errors"][0]["message"])
    [value] = response["data"].values()
    return value
