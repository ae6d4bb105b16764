"""The client's operations, for a server that lets users run only those that it has been given."""

import json
from hashlib import sha256

from gql_server.client.generated import DOCUMENTS


def operation_manifest() -> str:
    """The content of a file for `auth.allowed_operations`."""
    return json.dumps({sha256(document.encode()).hexdigest(): document for document in DOCUMENTS}, indent=2)
