"""The trusted values that instructions can name, such as `{{caller.owner}}`."""

import re
from collections.abc import Iterator

from gql_server.base.clock import database_time
from gql_server.base.values import Json, as_text

# Other text in double braces is left alone, because instructions may be about templates.
_PLACEHOLDER = re.compile(r"\{\{\s*((?:caller|server)\.[^\s{}]+)\s*\}\}")
_KNOWN = re.compile(r"server\.date|caller\.(tenant|owner|(claims|privateMetadata)\..+)")
_MISSING = "unknown"


def fill_placeholders(instructions: str, caller: dict[str, Json]) -> Iterator[tuple[str, bool]]:
    """Gives the filled text stretch by stretch, and says of each whether it is a placeholder's value."""
    end = 0
    for match in _PLACEHOLDER.finditer(instructions):
        if _KNOWN.fullmatch(match[1]):
            value = _value_at({"caller": caller, "server": {"date": database_time().date().isoformat()}}, match[1])
            yield instructions[end : match.start()], False
            yield _MISSING if value in (None, "") else as_text(value), True
            end = match.end()
    yield instructions[end:], False


def _value_at(values: Json, path: str) -> Json:
    """A key may hold dots itself, as the name of a claim often does."""
    if not isinstance(values, dict):
        return None
    if path in values:
        return values[path]
    key = max((key for key in values if path.startswith(f"{key}.")), key=len, default=None)
    return None if key is None else _value_at(values[key], path[len(key) + 1 :])


def placeholder_warnings(instructions: str, listed_claims: list[str]) -> list[str]:
    warnings = []
    for name in dict.fromkeys(_PLACEHOLDER.findall(instructions)):
        claim = name.removeprefix("caller.claims.")
        if not _KNOWN.fullmatch(name):
            warnings.append(
                f"instructions: {{{{{name}}}}} is not filled in. They can name server.date, caller.tenant, "
                "caller.owner, caller.claims.NAME and caller.privateMetadata.NAME."
            )
        elif claim != name and not any(f"{claim}.".startswith(f"{listed}.") for listed in listed_claims):
            warnings.append(f"instructions: {{{{{name}}}}} is always unknown, because auth.jwt.tool_claims lacks it.")
    return warnings
