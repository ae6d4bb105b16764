"""update_state, with which a model edits the session's shared state."""

from pydantic import BaseModel, Field

from gql_server.base.errors import CallInDoubt, ToolError
from gql_server.base.values import Json
from gql_server.conversations.sessions.shared_state import state_text
from gql_server.engine.tools.built_in import built_in_tool
from gql_server.engine.tools.session_access import current_access


class _Update(BaseModel):
    patch: list[dict[str, Json]] = Field(
        description='A JSON Patch, such as [{"op": "add", "path": "/steps/-", "value": "Book a room"}]. '
        "The operations are add, remove, replace, move, copy and test."
    )


async def _update(update: _Update) -> Json:
    access = current_access()
    try:
        await access.patch_state(update.patch)
    except CallInDoubt:
        raise
    except ToolError as error:
        raise ToolError(f"{error} Nothing was changed. The state is {state_text(await access.read_state())}") from None
    return "The state is changed."


UPDATE_STATE = built_in_tool(
    "update_state",
    "Edit the JSON object that you share with the user's app. It is {} unless you were shown it in "
    "<label:shared_state>. The user may edit it too, so change only what you mean to.",
    _Update,
    _update,
)
