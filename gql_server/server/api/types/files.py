"""Uploaded files."""

import strawberry

from gql_server.catalog.files import rows
from gql_server.catalog.files.urls import signed_url
from gql_server.server.api.context import Info
from gql_server.server.api.types.common import Node
from gql_server.server.api.types.fields import field


def url(root: rows.File, info: Info) -> str:
    return signed_url(root, info.context.backend.config.uploads)


@strawberry.type(
    description="Made by POST /files, with a multipart field `file`. The answer is 201 and {id, name, mediaType, size}."
)
class File(Node):
    name: str = field("The name that it was uploaded with, without any folders.")
    media_type: str = field("Such as image/png. It follows the name's suffix, or else what the upload declared.")
    size: int = field("Its length in bytes.")
    url: str = field(
        "Signed and short-lived, so that an <img> can load it. Relative to the server unless its public URL is set.",
        url,
    )
