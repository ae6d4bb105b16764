"""Records a provider's events as a run's reply.

The agent loop sees a `Reply`. Behind it, `recorder` and `questions` turn events into changes of the `buffer` in memory,
and `writer` stores those, by commits or through the worker's one `batcher`.
"""

from gql_server.conversations.runs.leases import Action
from gql_server.engine.worker.reply.batcher import Batcher
from gql_server.engine.worker.reply.interface import Reply
from gql_server.engine.worker.reply.stored_reply import StoredReply

__all__ = ["Action", "Batcher", "Reply", "StoredReply"]
