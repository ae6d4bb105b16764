"""Receives the server's webhooks, and tells staff of what waits for them and of the nightly digest."""

import json
import os
from functools import partial
from typing import Any

from api import DIGEST_OWNER, call_as
from standardwebhooks import Webhook, WebhookVerificationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

INTERRUPT = "query ($id: ID!) { node(id: $id) { ... on Interrupt { status forStaff request } } }"
REPLY = "query ($id: ID!) { message(id: $id) { content } }"

call = partial(call_as, "job:notices", "staff")
webhook = Webhook(os.environ["WEBHOOK_SECRET"])


def tell_staff(text: str) -> None:
    """Post to your team's chat here."""
    print(text, flush=True)


def handle(kind: str, data: dict[str, Any]) -> None:
    # An event holds only ids, and may come late: what it names may be settled or deleted by now.
    if kind == "interrupt.created":
        interrupt = call(INTERRUPT, id=data["interruptId"])
        if interrupt and interrupt["forStaff"] and interrupt["status"] == "PENDING":
            tell_staff(f"Approval {data['interruptId']} waits: {data['owner']} {json.dumps(interrupt['request'])}")
    elif kind == "session.needs_staff":
        tell_staff(f"{data['owner']} asks for a person in session {data['sessionId']}")
    elif kind == "run.completed" and data["owner"] == DIGEST_OWNER and (reply := call(REPLY, id=data["messageId"])):
        tell_staff(f"Digest: {reply['content']}")


async def receive(request: Request) -> Response:
    try:
        event = webhook.verify(await request.body(), dict(request.headers))
    except WebhookVerificationError:
        return Response(status_code=401)
    # If this raises, the answer is 500, and the server sends the event again.
    await run_in_threadpool(handle, event["type"], event["data"])
    return Response(status_code=204)


app = Starlette(routes=[Route("/events", receive, methods=["POST"])])
