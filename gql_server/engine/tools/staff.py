"""ask_for_human, with which an agent puts its session in the staff's inbox."""

from pydantic import BaseModel, Field

from gql_server.base.errors import NotFound, ToolError
from gql_server.base.values import Json
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.rows import Run
from gql_server.conversations.sessions.inbox import ask_for_staff
from gql_server.conversations.sessions.parts import Part, ToolCallPart
from gql_server.engine.tools.built_in import built_in_tool
from gql_server.engine.tools.interface import Tool

ASK_FOR_HUMAN = "ask_for_human"

_DESCRIPTION = (
    "Ask a person from the staff to join this conversation. Use it when the user wants a person, or needs something "
    "that you can't do."
)
_ASKED = (
    "The staff have been told, and a person will answer in this conversation. Call no more tools. End your reply by "
    "telling the user so in a sentence or two, and promise no time and no outcome."
)


class _Request(BaseModel):
    reason: str = Field(min_length=1, max_length=2_000, description="For the staff: what the user needs, in brief.")


def refusal_after_asking(parts: list[Part], call: ToolCallPart) -> str | None:
    """Why a call is not made, if an earlier step of its reply has left the matter to a person."""
    for part in parts:
        # By its result, because a tool of the operator's may have taken the name.
        if (
            isinstance(part, ToolCallPart)
            and part.step < call.step
            and (part.name, part.result) == (ASK_FOR_HUMAN, _ASKED)
        ):
            return f"This call was not made. {_ASKED}"
    return None


def human_tool(backend: Backend, run: Run) -> Tool:
    # The reason stays in the call, where staff read it, and is deleted with its message.
    async def ask_for_human(_: _Request) -> Json:
        try:
            await ask_for_staff(backend, run.tenant_id, run.session_id, run.id)
        except NotFound as error:
            raise ToolError(error.message) from None
        return _ASKED

    return built_in_tool(ASK_FOR_HUMAN, _DESCRIPTION, _Request, ask_for_human)
