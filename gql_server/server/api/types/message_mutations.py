"""Stores, edits, rates and deletes messages without starting a run."""

from typing import Annotated

import strawberry
from strawberry.scalars import JSON

from gql_server.base.pacing import paced
from gql_server.base.values import parse_id
from gql_server.conversations.deletion import messages as deletion
from gql_server.conversations.sessions import appending, ratings, rows
from gql_server.conversations.sessions.inputs import MessageEdit, NewMessage, NewPart
from gql_server.server.api.context import Info
from gql_server.server.api.permissions import ANY_CALLER
from gql_server.server.api.types.common import DeletePayload, deleted, itself
from gql_server.server.api.types.enums import MessageState, Rating, Role, ToolCallStatus
from gql_server.server.api.types.fields import Id, about, change, field, optional_id
from gql_server.server.api.types.messages import Message


@strawberry.input(description="A tool call that was made elsewhere.")
class ToolCallInput:
    tool_call_id: str = field("The model's id for the call.")
    name: str = field("The tool's name.")
    arguments: JSON | None = field("What the tool was given.")
    status: ToolCallStatus | None = field("Defaults to SUCCEEDED if there is a result, else to RUNNING.")
    result: JSON | None = field("What the tool gave back.")


@strawberry.input(description="A command that was run elsewhere.")
class CommandInput:
    command: str = field("The command line.")
    output: str = field("What it printed.", default="")
    exit_code: int | None = field("Leave it out while the command runs.")


@strawberry.input(description="One part of a message. Give exactly one field.", one_of=True)
class PartInput:
    text: str | None = change("What was said.")
    reasoning: str | None = change("What the model thought.")
    tool_call: ToolCallInput | None = change("A tool call, with its result if it has one.")
    command: CommandInput | None = change("A command, with its output.")


@strawberry.input(description="A message that was made elsewhere.")
class AppendMessageInput:
    id: strawberry.ID | None = field(
        "A UUID made by the client. Sending the same input again returns the first result."
    )
    session_id: strawberry.ID = field("The session.")
    role: Role = field("Who speaks. A user may write only USER messages.")
    content: str = field("Its text, which follows any `parts`.", default="")
    parts: list[PartInput] | None = field("Its reasoning, tool calls, commands and text, in order.")
    state: MessageState = field("DRAFT or STREAMING for a placeholder to fill later.", default=MessageState.COMPLETE)
    alternative_to_id: strawberry.ID | None = field(
        "Stores it as an alternative to this message instead of at the end."
    )
    agent_id: strawberry.ID | None = field("The agent that wrote it or, for a user message, the one addressed.")
    channel: str | None = field("Where it was said.")
    sender: str | None = field("Who wrote on that channel.")
    metadata: JSON | None = field("Your app's own data.")
    file_ids: list[strawberry.ID] | None = field(
        "Files of the session's owner, from `POST /files`. Only for a USER message or a reply from staff."
    )
    from_staff: bool = field(
        "Makes an admin's reply one from staff, even if the session is not taken over. It has their rules.",
        default=False,
    )


@strawberry.input(description="A field that is left out or null stays as it is.")
class UpdateMessageInput:
    id: strawberry.ID = field("The message.")
    content: str | None = field("Replaces its text, and keeps its other parts.")
    parts: list[PartInput] | None = field("Replaces all its parts.")
    state: MessageState | None = field("Its new state. `agentMessage` fires when it is first COMPLETE.")
    metadata: JSON | None = field("Replaces your app's own data.")


@strawberry.input(description="A rating, which replaces the earlier one of the same side: the owner's, or the staff's.")
class RateMessageInput:
    id: strawberry.ID = field("An assistant's message that has ended.")
    rating: Rating | None = field("Null withdraws the rating.")
    comment: str | None = field(f"Why, in at most {ratings.COMMENT_CHARACTERS:,} characters.")


@strawberry.type(description="A message after a change.")
class MessagePayload:
    message: Message = field("The message.", itself)


def _new_part(part: PartInput) -> NewPart:
    if call := part.tool_call:
        return NewPart(
            kind="TOOL_CALL",
            call_id=call.tool_call_id,
            name=call.name,
            arguments=call.arguments,
            status=call.status.value if call.status else None,
            result=call.result,
        )
    if command := part.command:
        return NewPart(kind="COMMAND", name=command.command, text=command.output, exit_code=command.exit_code)
    if isinstance(part.reasoning, str):
        return NewPart(kind="REASONING", text=part.reasoning)
    return NewPart(kind="TEXT", text=part.text or "")


async def _new_parts(parts: list[PartInput] | None) -> list[NewPart] | None:
    return None if parts is None else [_new_part(part) async for part in paced(parts)]


async def append_message(info: Info, input: Annotated[AppendMessageInput, about("The message.")]) -> rows.Message:
    new = NewMessage(
        id=optional_id(input.id, "id"),
        session_id=parse_id(input.session_id, "sessionId"),
        role=input.role.value,
        content=input.content,
        parts=await _new_parts(input.parts),
        state=input.state.value,
        alternative_to_id=optional_id(input.alternative_to_id, "alternativeToId"),
        agent_id=optional_id(input.agent_id, "agentId"),
        channel=input.channel,
        sender=input.sender,
        metadata=input.metadata,
        file_ids=[parse_id(id, "fileIds") for id in input.file_ids or ()] or None,
        from_staff=input.from_staff,
    )
    return await appending.append_message(info.context.backend, info.context.scope, new)


async def update_message(info: Info, input: Annotated[UpdateMessageInput, about("The edit.")]) -> rows.Message:
    edit = MessageEdit(
        content=input.content,
        parts=await _new_parts(input.parts),
        state=input.state.value if input.state else None,
        metadata=input.metadata,
    )
    return await appending.update_message(info.context.backend, info.context.scope, parse_id(input.id), edit)


async def rate_message(info: Info, input: Annotated[RateMessageInput, about("The rating.")]) -> rows.Message:
    context, rating = info.context, input.rating.value if input.rating else None
    return await ratings.rate_message(context.backend, context.scope, parse_id(input.id), rating, input.comment)


async def delete_message(info: Info, id: Id) -> DeletePayload:
    await deletion.delete_message(info.context.backend, info.context.scope, message_id := parse_id(id))
    return deleted(message_id)


@strawberry.type
class MessageMutations:
    append_message: MessagePayload = field(
        "Stores a message and starts no run: for imports, notes and replies made elsewhere.", append_message, ANY_CALLER
    )
    update_message: MessagePayload = field(
        "Edits a message, unless a run is writing it. A user can't change the text of one that something follows.",
        update_message,
        ANY_CALLER,
    )
    rate_message: MessagePayload = field("Rates a reply. Models are not shown the rating.", rate_message, ANY_CALLER)
    delete_message: DeletePayload = field(
        "Erases one message. Those after it stay, in order. A user can't erase one that a reply from staff follows.",
        delete_message,
        ANY_CALLER,
    )
