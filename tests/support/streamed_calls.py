"""A scripted call that waits for the server to stream its arguments."""

import json
import uuid
from functools import partial

from gql_server.testing.model import Finish, Until, call_piece
from gql_server.testing.postgres import sql


def streamed_call(database_url, name, argument, text):
    """The steps of a call that ends only once the server has streamed its argument, which gets a random last word."""
    word = uuid.uuid4().hex
    is_streamed = partial(sql, database_url, "SELECT 1 FROM deltas WHERE strpos(text, $1) > 0", word)
    beginning = json.dumps({argument: f"{text} {word}"})[:-1]
    return [call_piece(beginning, name), Until(is_streamed), call_piece("}"), Finish("tool_calls")]
