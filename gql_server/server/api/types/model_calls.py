"""The record of requests to models."""

from collections.abc import Awaitable
from datetime import datetime
from enum import Enum

import strawberry
from strawberry.scalars import JSON

from gql_server.base.values import Json
from gql_server.catalog.usage import calls
from gql_server.catalog.usage.totals import Totals
from gql_server.conversations.runs.rows import Run
from gql_server.engine.stored_requests import render_request
from gql_server.server.api.context import Info
from gql_server.server.api.types.common import Node, RunError, Usage
from gql_server.server.api.types.enums import FinishReason
from gql_server.server.api.types.fields import field

_CAUSES = {
    "ABORTED": "The call was stopped, by a cancel, a time limit or a shutdown.",
    "WORKER_LOST": "The worker that made this call stopped.",
}


@strawberry.enum(description="What a model was asked for.")
class ModelCallPurpose(Enum):
    STEP = strawberry.enum_value("STEP", description="The next step of a reply.")
    SUMMARY = strawberry.enum_value("SUMMARY", description="A summary of older messages.")
    TITLE = strawberry.enum_value("TITLE", description="A title for the session.")
    LABEL = strawberry.enum_value("LABEL", description="A judge's label for the session.")
    JUDGE = strawberry.enum_value("JUDGE", description="A judge's verdict on a reply.")


def _text_of(call: calls.ModelCall, info: Info) -> Awaitable[calls.CallText | None]:
    return info.context.loaders.find(calls.texts_by_call, (call.run_id, call.id))


async def request(root: calls.ModelCall, info: Info) -> Json:
    text = await _text_of(root, info)
    return await render_request(info.context.db, root, text.request) if text else None


async def error(root: calls.ModelCall, info: Info) -> RunError | None:
    if not (code := root.error_code):
        return None
    text = await _text_of(root, info)
    message = text.error_message if text else None
    return RunError(code=code, message=message or _CAUSES.get(code, "The cause is no longer on record."))


def call_usage(root: calls.ModelCall) -> Totals:
    return Totals(root.input_tokens, root.output_tokens, root.cached_input_tokens, root.cache_write_tokens, root.cost)


@strawberry.type(description="One request to a model or an outside agent. Only admins see these.")
class ModelCall(Node):
    model: str = field("As an agent names it.")
    purpose: ModelCallPurpose = field("What it was asked for.")
    request: JSON | None = field(
        "What the model was given: instructions, messages, tools and settings, with `leftOut` and `changedSince`. "
        "Null once it is purged or erased.",
        request,
    )
    finish_reason: FinishReason | None = field("Null unless it has ended well.")
    error: RunError | None = field("Why it failed. The code is ABORTED if it was stopped.", error)
    usage: Usage = field("Its tokens and their cost.", call_usage)
    usage_estimated: bool = field("The provider reported no usage, as after a cancel, or has not done so yet.")
    started_at: datetime = field("When it was sent.")
    first_output_at: datetime | None = field("When the answer began.")
    finished_at: datetime | None = field("When it ended.")


def model_calls(root: Run, info: Info) -> Awaitable[list[calls.ModelCall]]:
    return info.context.loaders.get(calls.calls_by_run, (root.session_id, root.id))
