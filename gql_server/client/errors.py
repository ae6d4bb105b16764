"""What the client raises when a request fails."""

from collections.abc import Mapping, Sequence
from typing import Any


class ApiError(Exception):
    """The server refused an operation, or a field of it failed. `code` and `field` are those of the first error."""

    def __init__(self, errors: Sequence[Mapping[str, Any]], data: Any = None) -> None:
        super().__init__(errors, data)
        self.errors = errors
        # What the operation gave in spite of them.
        self.data = data
        self.message: str = errors[0]["message"]
        self.extensions: Mapping[str, Any] = errors[0].get("extensions") or {}
        self.code: str = self.extensions.get("code", "INTERNAL")
        self.field: str | None = self.extensions.get("field")

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


def api_error(code: str, message: str) -> ApiError:
    return ApiError([{"message": message, "extensions": {"code": code}}])
