"""Lets in the benchmark's one user."""

import hmac
import os

from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
async def authenticate(headers: dict[str, str]) -> dict[str, str]:
    if not hmac.compare_digest(headers.get("authorization", ""), f"Bearer {os.environ['USER_KEY']}"):
        raise Auth.exceptions.HTTPException(status_code=401, detail="Unknown key.")
    return {"identity": "ann"}
