"""How the types are declared: a class reads like its SDL, and resolvers are plain functions over the stored rows."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import fields
from datetime import UTC, datetime
from typing import Annotated, Any

import strawberry
from strawberry.utils.str_converters import to_camel_case

from gql_server.base.config import Limits
from gql_server.base.errors import BadInput, LimitExceeded
from gql_server.base.scope import Scope
from gql_server.base.values import parse_id
from gql_server.server.api.context import Info
from gql_server.server.api.selections.traits import InSql, Related
from gql_server.storage.db.database import Reader
from gql_server.storage.db.lookups import Lookup

# Marks a resolver that uses nothing of `info` but its context.
BUILT_IN = {"built_in": True}


def field(
    description: str,
    resolver: Callable[..., Any] | None = None,
    *traits: type[strawberry.BasePermission] | InSql | Mapping[str, Any],
    **options: Any,
) -> Any:
    """Declares a field, whose type is its annotation. Without a resolver, it is the row's attribute of that name.

    Each trait is a permission class, such as `ADMIN`, the field's SQL from `selections.traits`, or metadata.
    """
    if resolver:
        options["resolver"] = resolver
    for trait in (BUILT_IN, *traits):
        if isinstance(trait, InSql | Mapping):
            options.setdefault("metadata", {}).update({"sql": trait} if isinstance(trait, InSql) else trait)
        else:
            options.setdefault("permission_classes", []).append(trait)
    return strawberry.field(description=description, **options)


def related(
    description: str,
    read: Callable[[Reader, Scope, list[Any]], Awaitable[Mapping[Any, Any]]],
    attribute: str,
    *,
    required: bool = False,
) -> Any:
    """A field that loads what `read` has under the row's attribute. Unless it is required, it may be null."""

    def resolve(root: Any, info: Info) -> Any:
        key, loaders = getattr(root, attribute), info.context.loaders
        return loaders.get(read, key) if required else loaders.find(read, key) if key else None

    return field(description, resolve, Related(read, attribute) if isinstance(read, Lookup) else {})


def change(description: str) -> Any:
    """A field of an edit, where leaving it out differs from null."""
    return strawberry.field(description=description, default=strawberry.UNSET)


def about(description: str) -> Any:
    """Describes an argument, inside `Annotated`."""
    return strawberry.argument(description=description)


Id = Annotated[strawberry.ID, about("Its id.")]


def changes_in(edit: Any, *, required: Iterable[str] = ()) -> dict[str, Any]:
    """The `change` fields that the caller gave. The required ones can't be null."""
    given = {
        field.name: value
        for field in fields(edit)
        if field.default is strawberry.UNSET and (value := getattr(edit, field.name)) is not strawberry.UNSET
    }
    for name in required:
        if name in given and given[name] is None:
            public_name = to_camel_case(name)
            raise BadInput(f"{public_name} can't be cleared. Leave it out to keep it.", field=public_name)
    return given


def check_search(limits: Limits, search: str | None) -> None:
    if search and len(search) > limits.search_characters:
        raise LimitExceeded(
            f"search is longer than {limits.search_characters:,} characters (limits.search_characters). Shorten it.",
            field="search",
        )


def in_utc(time: datetime | None, field: str) -> datetime | None:
    """A time without an offset is taken to be in UTC."""
    if time is None:
        return None
    try:
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except OverflowError:
        raise BadInput(f"{field} must lie in the years 1 to 9999, in UTC.", field=field) from None


def optional_id(text: str | None, field: str) -> str | None:
    return None if text is None else parse_id(text, field)


def distinct_ids(texts: Iterable[str] | None, field: str) -> list[str]:
    return list(dict.fromkeys(parse_id(text, field) for text in texts or ()))
