"""What a process shares among its requests and runs."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from gql_server.base.config import Config, Settings
from gql_server.base.rates import EnqueueRates, RateLimit
from gql_server.base.tasks import background
from gql_server.base.upkeep import running_upkeep
from gql_server.catalog.audit.reads import ReadLog
from gql_server.catalog.credentials.keyring import Keyring
from gql_server.catalog.credentials.store import Credentials
from gql_server.catalog.files.store import FileStore
from gql_server.catalog.guards.judging import Guards
from gql_server.catalog.knowledge.embedders import Embedder, open_embedder
from gql_server.catalog.usage.sums import CallCounter
from gql_server.storage.db.database import Database, Transaction, open_database
from gql_server.storage.db.listener import Listener
from gql_server.storage.feed.hub import Hub
from gql_server.storage.feed.notifier import Notifier

if TYPE_CHECKING:
    from gql_server.conversations.runs.queue import Claim


class LocalWorker(Protocol):
    """The worker of this same process."""

    key: int

    def take_new_run(self, tx: Transaction, claim: "Claim") -> bool:
        """Starts the run when the transaction that queues it commits. False if it has no room for it."""


@dataclass(slots=True)
class Backend:
    settings: Settings
    config: Config
    db: Database
    listener: Listener
    notifier: Notifier
    hub: Hub
    files: FileStore
    credentials: Credentials
    guards: Guards
    embedder: Embedder | None
    enqueue_rates: EnqueueRates
    own_document_rate: RateLimit
    read_log: ReadLog = field(init=False)
    call_counter: CallCounter = field(init=False)
    local_worker: LocalWorker | None = None

    def __post_init__(self) -> None:
        self.read_log = ReadLog(self.db)
        self.call_counter = CallCounter(self.db, self.config)


@asynccontextmanager
async def open_backend(settings: Settings) -> AsyncIterator[Backend]:
    """Opens the pool, the feed and the stores for the length of the block. The database must be migrated."""
    config, keyring = settings.config, Keyring(settings.secret_key)
    async with aclosing(Guards(config)) as guards, open_database(settings.database_url, config) as db:
        listener = Listener(db, settings.listen_url or settings.database_url, config.database.listener_ping_seconds)
        notifier = Notifier(db)
        db.on_signal += [listener.deliver, notifier.signal]
        hub = Hub(db, listener)
        credentials = Credentials(db, config, listener, keyring)
        async with (
            open_embedder(db, config, credentials) as embedder,
            background(listener.run()),
            running_upkeep(*notifier.services(), *hub.services()),
        ):
            yield Backend(
                settings,
                config,
                db,
                listener,
                notifier,
                hub,
                FileStore(db, config),
                credentials,
                guards,
                embedder,
                EnqueueRates(config.limits),
                RateLimit(config.limits.user_documents_per_minute),
            )
