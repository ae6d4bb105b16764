"""Who may find a document: anyone, or only those in one of its groups, and only its owner if it has one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gql_server.base.errors import BadInput, LimitExceeded

MOST_GROUPS = 1_000
NAME_CHARACTERS = 200


@dataclass(frozen=True, slots=True)
class Searcher:
    """For whom a search is made. By default, for someone who finds only what is for everyone."""

    groups: Sequence[str] = ()
    owner: str = ""


ANYONE = Searcher()


def is_outside_audience(groups: str, owner: str) -> str:
    """In SQL, whether a row of `documents` is hidden from these groups and this owner, which are SQL too."""
    # The first line is the condition of the index documents_restricted.
    return f"""(documents.owner IS NOT NULL OR documents.groups <> '{{}}')
    AND (documents.owner <> {owner} OR documents.groups <> '{{}}' AND NOT documents.groups && {groups}) IS TRUE"""


def hidden_documents(groups_parameter: int) -> str:
    """In SQL, the documents of the tenant $1 in the bases $2 that a searcher must not find.

    That parameter holds the searcher's groups, and the next their owner.
    """
    outside = is_outside_audience(f"${groups_parameter}::text[]", f"${groups_parameter + 1}::text")
    return f"SELECT id FROM documents WHERE tenant_id = $1 AND knowledge_base_id = ANY ($2) AND {outside}"


def may_be_found(groups_parameter: int) -> str:
    """In SQL, whether a passage is of none of the `hidden_documents`."""
    # Through an array, so that Postgres hashes the ids once, however many it expects.
    return f"document_id NOT IN (SELECT unnest(ARRAY({hidden_documents(groups_parameter)})))"


def checked_groups(groups: Iterable[str] | None) -> list[str]:
    names = list(dict.fromkeys(groups or ()))
    if len(names) > MOST_GROUPS:
        raise LimitExceeded(f"groups can hold at most {MOST_GROUPS:,} names.", field="groups")
    for name in names:
        check_audience_name(name, "groups")
    return names


def check_audience_name(name: str, field: str) -> None:
    if not name or name != name.strip() or len(name) > NAME_CHARACTERS:
        raise BadInput(
            f"A name in {field} must have 1 to {NAME_CHARACTERS} characters, and no space at either end.", field=field
        )
