"""The operations that users may run, read from the manifests that code generators write."""

import json
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path

from graphql import FieldNode, ListValueNode, Node, OperationDefinitionNode, OperationType, SelectionSetNode

from gql_server.base.config import Limits
from gql_server.base.errors import ApiError, Forbidden, StartupError
from gql_server.server.api.execution import RequestErrors
from gql_server.server.api.execution.documents import parse_document

_REMEMBERED_TEXTS = 10_000


class AllowList:
    def __init__(self, manifests: Iterable[Path], limits: Limits) -> None:
        self._limits = limits
        self._queries: dict[str, str] = {}
        self._fingerprints: set[bytes] = set()
        # The hashes of texts that have matched, so that each is parsed once.
        self._matched: set[str] = set()
        for path in manifests:
            for id, query in _read_manifest(path):
                id = id.removeprefix("sha256:")
                try:
                    fingerprint = _fingerprint(parse_document(query, limits))
                except (ApiError, RequestErrors) as error:
                    raise _unreadable(path, f"the operation {id} is refused: {error}") from None
                if self._queries.setdefault(id, query) != query:
                    raise _unreadable(path, f"the id {id} stands for two different operations")
                self._fingerprints.add(fingerprint)

    def find(self, id: str) -> str | None:
        return self._queries.get(id.removeprefix("sha256:"))

    def check(self, query: str) -> None:
        if (digest := hash_of(query)) in self._matched:
            return
        if _fingerprint(parse_document(query, self._limits)) not in self._fingerprints:
            raise Forbidden("This operation is not among those that users may run (auth.allowed_operations).")
        if len(self._matched) >= _REMEMBERED_TEXTS:
            self._matched.clear()
        self._matched.add(digest)


def hash_of(query: str) -> str:
    return sha256(query.encode(errors="surrogatepass")).hexdigest()


def _read_manifest(path: Path) -> list[tuple[str, str]]:
    """Ids and documents, in Apollo's format or in the one that GraphQL Code Generator and Relay share."""
    try:
        manifest = json.loads(path.read_bytes())
    except OSError as error:
        raise _unreadable(path, str(error.strerror)) from None
    except ValueError as error:
        raise _unreadable(path, f"not valid JSON: {error}") from None
    match manifest:
        case {"operations": list(listed)} if all(isinstance(entry, dict) for entry in listed):
            operations = [(entry.get("id"), entry.get("body")) for entry in listed]
        case dict():
            operations = list(manifest.items())
        case _:
            operations = [(None, None)]
    if not all(isinstance(id, str) and isinstance(query, str) for id, query in operations):
        raise _unreadable(path, 'it must hold {"ID": "DOCUMENT", ...}, or be an Apollo persisted query manifest')
    return operations


def _unreadable(path: Path, cause: str) -> StartupError:
    return StartupError(f"auth.allowed_operations: {path}: {cause.removesuffix('.')}.")


def _fingerprint(node: Node, *, in_order: bool = False) -> bytes:
    """The same for documents that differ only as tools make them: in layout, in order, and by `__typename`.

    Order still counts where it has a meaning: in a list value, and among a mutation's root fields.
    """
    members: list[object] = [node.kind]
    for key in node.keys:
        value = getattr(node, key)
        if isinstance(value, Node):
            is_mutation = isinstance(node, OperationDefinitionNode) and node.operation is OperationType.MUTATION
            members.append(_fingerprint(value, in_order=is_mutation and isinstance(value, SelectionSetNode)))
        elif isinstance(value, tuple | list):
            items = [_fingerprint(item) for item in value if not _is_typename(item)]
            members.append((items if in_order or isinstance(node, ListValueNode) else sorted(items)) or None)
        elif key not in ("loc", "block"):
            members.append(value)
    return sha256(ascii(members).encode()).digest()


def _is_typename(node: Node) -> bool:
    return isinstance(node, FieldNode) and node.name.value == "__typename" and not (node.alias or node.directives)
