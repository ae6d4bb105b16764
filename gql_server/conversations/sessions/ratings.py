"""A thumbs-up or thumbs-down on a reply."""

from gql_server.base.errors import BadInput, Conflict, LimitExceeded
from gql_server.base.scope import Scope
from gql_server.conversations.backend import Backend
from gql_server.conversations.sessions.change import lock_message
from gql_server.conversations.sessions.rows import Message, Rating
from gql_server.conversations.sessions.tree import require_in_tree

COMMENT_CHARACTERS = 10_000


async def rate_message(backend: Backend, scope: Scope, id: str, rating: Rating | None, comment: str | None) -> Message:
    """Replaces any earlier rating and comment. Without a rating, it withdraws them."""
    if comment and len(comment) > COMMENT_CHARACTERS:
        raise LimitExceeded(f"comment can hold at most {COMMENT_CHARACTERS:,} characters.", field="comment")
    comment = comment if comment and comment.strip() else None
    if comment and not rating:
        raise BadInput("A comment needs a rating. Give UP or DOWN too.", field="rating")
    async with backend.db.transaction() as tx:
        change, message = await lock_message(backend, tx, scope, id)
        if message.role != "ASSISTANT":
            raise BadInput("Only an assistant's message can be rated.", field="id")
        # A retried run takes up its ended reply again, and would overwrite the rating with its own copy.
        in_progress = message.run_id and message.run_id == change.session.head_run_id
        if in_progress or message.state in ("DRAFT", "STREAMING"):
            raise Conflict("This reply is still being written. Rate it when it has ended.", field="id")
        require_in_tree(message)
        if (rating, comment) != (message.rating, message.rating_comment):
            message.rating, message.rating_comment = rating, comment
            message.rated_at = change.tick() if rating else None
            change.put_message(message)
    return message
