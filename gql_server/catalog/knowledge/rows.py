"""Knowledge bases and their documents as they are stored."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from gql_server.storage.db.tables import Table

DocumentStatus = Literal["INDEXING", "READY", "FAILED"]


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
    # How many documents each user may add for themselves.
    documents_per_user: int = 0
    # What a manifest last gave: the groups of the documents under each of its folders.
    folder_groups: dict[str, list[str]] = field(default_factory=dict)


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
    version: int = 1
    # The rules by which its passages and their terms were made.
    terms_version: int = 1
    # The model that `status` and `error` are about. It is empty until a worker has taken up this version.
    embedding_model: str = ""
    status: DocumentStatus = "INDEXING"
    error: str | None = None
    # What could not be read of the file that it came from.
    warnings: list[str] = field(default_factory=list)
    # Its audience. With neither, it is for everyone.
    groups: list[str] = field(default_factory=list)
    owner: str | None = None
    # Its owner added it, and may change it. One that an admin keeps for them, such as a contract, they may not.
    added_by_owner: bool = False


KNOWLEDGE_BASES = Table("knowledge_bases", KnowledgeBase)
DOCUMENTS = Table("documents", Document)
