"""A thumbs-up or thumbs-down on a reply. Its owner has one rating, and the staff another, which only they see."""

from datetime import datetime
from typing import NamedTuple

from gql_server.base.errors import BadInput, Conflict, LimitExceeded
from gql_server.base.scope import Scope
from gql_server.conversations.backend import Backend
from gql_server.conversations.sessions.change import lock_message
from gql_server.conversations.sessions.outcomes import note_rating
from gql_server.conversations.sessions.rows import Message, Rating
from gql_server.conversations.sessions.screening import Screen, guards_in, screened
from gql_server.conversations.sessions.tree import require_in_tree

COMMENT_CHARACTERS = 10_000


class Feedback(NamedTuple):
    rating: Rating
    comment: str | None
    created_at: datetime


def owner_feedback(message: Message) -> Feedback | None:
    rating, at = message.rating, message.rated_at
    return Feedback(rating, message.rating_comment, at) if rating and at else None


def staff_feedback(scope: Scope, message: Message) -> Feedback | None:
    rating, at = message.staff_rating, message.staff_rated_at
    return Feedback(rating, message.staff_rating_comment, at) if rating and at and scope.serves_customers else None


@screened
async def rate_message(
    screen: Screen, backend: Backend, scope: Scope, id: str, rating: Rating | None, comment: str | None
) -> Message:
    """Replaces the rating and comment of the caller's side: the owner's or the staff's. No rating withdraws them."""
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
        by_owner = scope.subject == message.owner and not scope.is_staff
        if by_owner and comment:
            comment = screen.passed(change, await guards_in(change, message.agent_id), comment, "comment")
        earlier = owner_feedback(message) if by_owner else staff_feedback(scope, message)
        if (rating, comment) != (earlier[:2] if earlier else (None, None)):
            given = rating, comment, change.tick() if rating else None
            if by_owner:
                await note_rating(tx, change.session, message, rating)
                message.rating, message.rating_comment, message.rated_at = given
            else:
                message.staff_rating, message.staff_rating_comment, message.staff_rated_at = given
            change.put_message(message)
    return message
