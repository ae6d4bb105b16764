"""Knowledge bases and their documents as they are stored."""

from dataclasses import dataclass
from datetime import datetime

from gql_server.db.tables import Table


@dataclass(slots=True)
class KnowledgeBase:
    tenant_id: str
    id: str
    name: str
    description: str | None
    created_at: datetime
    updated_at: datetime
    document_count: int = 0
    passage_count: int = 0
    # The lengths of all its passages, added up.
    term_count: int = 0


@dataclass(slots=True)
class Document:
    tenant_id: str
    id: str
    knowledge_base_id: str
    title: str
    text: str
    source: str | None
    created_at: datetime
    updated_at: datetime


KNOWLEDGE_BASES = Table("knowledge_bases", KnowledgeBase)
DOCUMENTS = Table("documents", Document)
