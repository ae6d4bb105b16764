"""Starts, stops and answers runs."""

from typing import Annotated

import strawberry
from strawberry.scalars import JSON

from gql_server.base.values import parse_id
from gql_server.conversations.runs import call_reports, control, interrupts, regenerating, rows, turns
from gql_server.conversations.sessions.inputs import ClientTool, Enqueue
from gql_server.server.api.context import Info
from gql_server.server.api.permissions import ADMIN, ANY_CALLER
from gql_server.server.api.types.common import itself
from gql_server.server.api.types.enums import BusyPolicy
from gql_server.server.api.types.fields import Id, about, distinct_ids, field, optional_id
from gql_server.server.api.types.messages import Message
from gql_server.server.api.types.runs import Interrupt, Run
from gql_server.server.api.types.sessions import Session


@strawberry.input(description="A tool that the client runs. A call to it becomes a CLIENT_TOOL interrupt.")
class ClientToolInput:
    name: str = field("What the model calls it.")
    description: str | None = field("Tells the model what it does.")
    parameters: JSON | None = field("A JSON Schema of its arguments.")


@strawberry.input(description="A user message that an agent will answer.")
class EnqueueMessageInput:
    id: strawberry.ID | None = field(
        "A UUID made by the client. Sending the same input again returns the first result."
    )
    session_id: strawberry.ID | None = field(
        "Without it, a `sender` continues their session on this channel with this agent; "
        "with neither, a new session starts."
    )
    agent_id: strawberry.ID | None = field(
        "Without it: a leading `@handle` in the content, else the session's first agent, else the default agent."
    )
    content: str = field("The text.")
    channel: str = field("Where it was said, such as `telegram`. Replies carry it too.", default="api")
    sender: str | None = field("Who wrote on that channel, such as a chat id. Replies carry it too.")
    if_busy: BusyPolicy = field("What to do when the session has an unfinished run.", default=BusyPolicy.QUEUE)
    replaces_id: strawberry.ID | None = field(
        "Edit and resend: the new message becomes an alternative to this user message."
    )
    metadata: JSON | None = field("Your app's own data.")
    client_tools: list[ClientToolInput] | None = field("Tools that the client offers for this turn.")
    model_context: JSON | None = field(
        "Shown to the model beside this message, as the user's data: the open page, the selection. `context` stays "
        "for tools alone. Without this field, an edit by `replacesId` keeps that of the message that it replaces."
    )
    context: JSON | None = field(
        "For tools: the page, the locale. It comes from the caller, so tools must not trust it."
    )
    file_ids: list[strawberry.ID] | None = field(
        "Uploads of the session's owner. With files, `content` may be empty. "
        "Without this field, an edit by `replacesId` keeps the files of the message that it replaces."
    )


@strawberry.input(description="The answer to an interrupt.")
class ResolveInterruptInput:
    id: strawberry.ID = field("The interrupt.")
    approved: bool | None = field(
        "Required for an APPROVAL. To a tool server's QUESTION, false declines, and true accepts a link."
    )
    response: JSON | None = field("An answer, a client-side tool's result, or the reason for a denial.")
    arguments: JSON | None = field("With an approval: arguments to use in place of the model's.")


@strawberry.type(description="What `enqueueMessage` stored.")
class EnqueuePayload:
    message: Message = field("The user message.")
    run: Run = field("The run that will answer it.")
    session: Session = field("Its session, which may be new.")


@strawberry.type(description="A run after a change.")
class RunPayload:
    run: Run = field("The run.", itself)


@strawberry.type(description="An interrupt after a change.")
class InterruptPayload:
    interrupt: Interrupt = field("The interrupt.", itself)


async def enqueue_message(info: Info, input: Annotated[EnqueueMessageInput, about("The message.")]) -> turns.Enqueued:
    tools = [
        ClientTool(name=tool.name, description=tool.description or "", parameters=tool.parameters)
        for tool in input.client_tools or ()
    ]
    request = Enqueue(
        id=optional_id(input.id, "id"),
        session_id=optional_id(input.session_id, "sessionId"),
        agent_id=optional_id(input.agent_id, "agentId"),
        content=input.content,
        channel=input.channel,
        sender=input.sender,
        if_busy=input.if_busy.value,
        replaces_id=optional_id(input.replaces_id, "replacesId"),
        metadata=input.metadata,
        client_tools=tools or None,
        context=input.context,
        model_context=input.model_context,
        file_ids=None if input.file_ids is None else distinct_ids(input.file_ids, "fileIds"),
    )
    return await turns.enqueue_message(info.context.backend, info.context.scope, request)


async def regenerate_message(info: Info, id: Id) -> rows.Run:
    return await regenerating.regenerate_message(info.context.backend, info.context.scope, parse_id(id))


async def cancel_run(info: Info, id: Id) -> rows.Run:
    return await control.cancel_run(info.context.backend, info.context.scope, parse_id(id))


async def retry_run(info: Info, id: Id) -> rows.Run:
    return await control.retry_run(info.context.backend, info.context.scope, parse_id(id))


async def resolve_interrupt(
    info: Info, input: Annotated[ResolveInterruptInput, about("The answer.")]
) -> rows.Interrupt:
    return await interrupts.resolve_interrupt(
        info.context.backend,
        info.context.scope,
        parse_id(input.id),
        input.approved,
        input.response,
        input.arguments,
    )


async def cancel_interrupt(info: Info, id: Id) -> rows.Interrupt:
    return await interrupts.cancel_interrupt(info.context.backend, info.context.scope, parse_id(id))


async def complete_tool_call(
    info: Info,
    id: Annotated[strawberry.ID, about("The call id that the tool was given, which is also its part's id.")],
    result: Annotated[JSON | None, about("The result, or the cause of the failure.")] = None,
    failed: Annotated[bool, about("Whether the work failed.")] = False,
) -> rows.Run:
    context = info.context
    return await call_reports.complete_tool_call(context.backend, context.scope, parse_id(id), result, failed=failed)


@strawberry.type
class RunMutations:
    enqueue_message: EnqueuePayload = field(
        "Stores a user message and queues the run that answers it, in one transaction.", enqueue_message, ANY_CALLER
    )
    regenerate_message: RunPayload = field(
        "Queues another answer beside this assistant message.", regenerate_message, ANY_CALLER
    )
    cancel_run: RunPayload = field(
        "Aborts a run, with its subagents, interrupts and hand-offs. Cancels its pending calls, even after its end.",
        cancel_run,
        ANY_CALLER,
    )
    retry_run: RunPayload = field(
        "Queues a failed or aborted run again. CONFLICT once a later turn has started: regenerate or resend instead.",
        retry_run,
        ANY_CALLER,
    )
    resolve_interrupt: InterruptPayload = field(
        "Answers an interrupt. The same answer again is harmless; a different one is CONFLICT.",
        resolve_interrupt,
        ANY_CALLER,
    )
    cancel_interrupt: InterruptPayload = field(
        "Declines to answer an interrupt. Its run goes on without the answer.", cancel_interrupt, ANY_CALLER
    )
    complete_tool_call: RunPayload = field(
        "Ends a PENDING call whose work was done elsewhere, and gives the run that reports it. "
        "The same result again is harmless; another one, or one after a cancel, is CONFLICT.",
        complete_tool_call,
        ADMIN,
    )
