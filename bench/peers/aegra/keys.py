"""Lets in the benchmark's users."""

import os

from langgraph_sdk import Auth

auth = Auth()
USERS = {f"Bearer {key}": f"user-{n}" for n, key in enumerate(os.environ["USER_KEYS"].split())}


@auth.authenticate
async def authenticate(headers: dict[str, str]) -> dict[str, str]:
    if not (user := USERS.get(headers.get("authorization", ""))):
        raise Auth.exceptions.HTTPException(status_code=401, detail="Unknown key.")
    return {"identity": user}
