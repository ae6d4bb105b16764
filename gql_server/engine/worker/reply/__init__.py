"""Records a provider's events as a run's reply. The rest of the worker uses only `Reply` and `Batcher`."""

from gql_server.conversations.runs.leases import Action
from gql_server.engine.worker.reply.batcher import Batcher
from gql_server.engine.worker.reply.reply import Reply

__all__ = ["Action", "Batcher", "Reply"]
