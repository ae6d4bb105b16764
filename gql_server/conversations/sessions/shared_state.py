"""`Session.state`: a JSON object that the owner, the tools and the model share.

Every edit is applied to the present state under the session's lock, so none undoes another.
"""

import jsonpatch
import jsonpointer
import orjson

from gql_server.base.config import Limits
from gql_server.base.errors import BadInput, Conflict, LimitExceeded
from gql_server.base.scope import Scope
from gql_server.base.values import Json, storable_json
from gql_server.conversations.backend import Backend
from gql_server.conversations.sessions.change import SessionChange, change_session
from gql_server.conversations.sessions.inputs import checked_metadata
from gql_server.conversations.sessions.rows import SESSIONS, Session
from gql_server.conversations.sessions.screening import Screen, guards_in, screened
from gql_server.storage.db.database import Reader

_MOST_OPERATIONS = 1_000
_LONGEST_CAUSE = 200
_ABSENT = object()
# The library lets built-in errors through for some malformed operations.
_PATCH_FAULTS = jsonpatch.JsonPatchException, jsonpointer.JsonPointerException, TypeError, ValueError, RecursionError


@screened
async def patch_state(
    screen: Screen, backend: Backend, scope: Scope, session_id: str, patch: Json, expected_version: int | None = None
) -> Session:
    """Applies a JSON Patch (RFC 6902), whole or not at all."""
    if not (isinstance(patch, list) and all(isinstance(operation, dict) for operation in patch)):
        raise BadInput('patch must be a list such as [{"op": "add", "path": "/step", "value": 1}].', field="patch")
    if len(patch) > _MOST_OPERATIONS:
        raise LimitExceeded(f"A patch can have {_MOST_OPERATIONS:,} operations.", field="patch")
    async with change_session(backend, scope, session_id) as change:
        session = change.session
        if expected_version not in (None, session.state_version):
            raise Conflict(
                f"The state is at version {session.state_version}, not {expected_version}. Read it again.",
                field="expectedVersion",
            )
        state = checked_state(backend.config.limits, _patched(backend.config.limits, session.shared_state, patch))
        _set_state(change, screen.passed(change, await guards_in(change), state, "state"))
    return session


@screened
async def put_client_state(screen: Screen, backend: Backend, scope: Scope, session_id: str, state: Json) -> None:
    """Merges an AG-UI client's state, as `take_client_state` does, in a transaction of its own."""
    async with change_session(backend, scope, session_id) as change:
        await take_client_state(change, screen.passed(change, await guards_in(change), state, "state"))


def _patched(limits: Limits, state: Json, patch: list[Json]) -> Json:
    state, copied = orjson.loads(orjson.dumps(state)), 0
    for number, operation in enumerate(storable_json(patch), 1):
        try:
            # Each copy can double the state, so copies are measured before they are made.
            if operation.get("op") == "copy" and "from" in operation:
                copied += len(orjson.dumps(jsonpointer.resolve_pointer(state, operation["from"])))
                if copied > limits.metadata_bytes:
                    raise LimitExceeded("The patch copies more than limits.metadata_bytes.", field="patch")
            state = jsonpatch.apply_patch(state, [operation], in_place=True)
        except jsonpatch.JsonPatchTestFailed:
            raise Conflict(f"The test in operation {number} of the patch failed.", field="patch") from None
        except _PATCH_FAULTS as error:
            cause = str(error)[:_LONGEST_CAUSE]
            raise BadInput(f"Operation {number} of the patch can't be applied: {cause}", field="patch") from None
    return state


def checked_state(limits: Limits, state: Json) -> dict[str, Json]:
    if not isinstance(state, dict):
        raise BadInput("The state must be a JSON object.", field="state")
    level: list[Json] = [state]
    for _ in range(limits.json_depth):
        values = (value for holder in level for value in (holder.values() if isinstance(holder, dict) else holder))
        level = [value for value in values if isinstance(value, dict | list)]
    if level:
        raise LimitExceeded(f"state is nested deeper than {limits.json_depth} (limits.json_depth).", field="state")
    checked_metadata(limits, state, "state")
    return state


def state_text(state: Json) -> str:
    """The same text for the same state, in whatever order its keys were stored."""
    return orjson.dumps(state, option=orjson.OPT_SORT_KEYS).decode()


def _set_state(change: SessionChange, state: Json) -> None:
    session = change.session
    checked_state(change.backend.config.limits, state)
    if state_text(state) != state_text(session.shared_state):
        session.shared_state = state
        session.state_version += 1


def merge_edit(change: SessionChange, before: Json, after: Json) -> None:
    """Applies what an editor that sends whole states changed from `before` to `after`, and only that."""
    _set_state(change, _merged(before, storable_json(after), change.session.shared_state))


def _merged(before: Json, after: Json, present: Json) -> Json:
    """A three-way merge. Where both sides changed one value, the edit wins."""
    if after in (before, present):
        return present
    if isinstance(after, dict) and isinstance(present, dict):
        before = before if isinstance(before, dict) else {}
        sides = before, after, present
        values = {key: _merged(*(side.get(key, _ABSENT) for side in sides)) for key in present | after}
        return {key: value for key, value in values.items() if value is not _ABSENT}
    if isinstance(before, list) and isinstance(after, list) and isinstance(present, list):
        length = len(before)
        # Items are matched by their places, which holds while neither side has inserted or removed one.
        if all(len(side) == length or side[:length] == before for side in (after, present)):
            return [*map(_merged, before, after, present), *present[length:], *after[length:]]
    return after


async def take_client_state(change: SessionChange, state: Json) -> None:
    """Merges the whole state that an AG-UI client sent, as an edit of the one that it last had."""
    before = await change.tx.fetchval("SELECT client_state FROM sessions WHERE tenant_id = $1 AND id = $2", *change.key)
    merge_edit(change, before or {}, state)
    change.tx.put(SESSIONS, change.session)  # a new session's row must be there for the next statement
    await note_client_state(change.tx, change.session, state)


async def note_client_state(db: Reader, session: Session, state: Json) -> None:
    sql = "UPDATE sessions SET client_state = $3 WHERE tenant_id = $1 AND id = $2"
    await db.fetch(sql, session.tenant_id, session.id, state)
