"""The passages that a reply cites."""

import strawberry

from gql_server.conversations.sessions import citations as stored
from gql_server.conversations.sessions.rows import Message
from gql_server.conversations.sessions.visibility import shown_content, text_is_stored
from gql_server.server.api.context import Info
from gql_server.server.api.selections.traits import Nothing
from gql_server.server.api.types.fields import field


@strawberry.type(description="A passage that the reply cites, as [marker] in its text.")
class Citation:
    marker: int = field("The number between the brackets.")
    title: str = field("The title of the passage's document.")
    source: str | None = field("The source of that document, such as a URL or a path.")
    page: int | None = field("The page that the passage is on, if the document has pages.")
    text: str = field("The passage, as the model was shown it.")
    document_id: strawberry.ID | None = field("The document's id. It may have changed or gone since.")


async def citations(root: Message, info: Info) -> list[stored.Citation]:
    if root.role != "ASSISTANT" or not (markers := stored.markers_in(shown_content(info.context.scope, root))):
        return []
    shown = await info.context.loaders.find(stored.passages_shown, root.id) or {}
    return [shown[marker] for marker in markers if marker in shown]


_HAS_NO_MARKER = "{content} !~ '" + stored.MAY_HOLD_MARKER.replace("{", "{{").replace("}", "}}") + "'"
NO_CITATIONS = Nothing(lambda scope: f"{{role}} <> 'ASSISTANT' OR ({text_is_stored(scope)} AND {_HAS_NO_MARKER})")
