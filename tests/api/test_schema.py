from pathlib import Path
from typing import get_args

import pytest
from graphql import build_schema, is_introspection_type

from gql_server.conversations.runs import rows as run_rows
from gql_server.conversations.sessions import activities, inputs, parts, rows
from gql_server.server.api.schema import schema

PRINTED = schema.as_str()
TYPES = build_schema(PRINTED).type_map


def test_the_schema_file_has_not_drifted():
    stored = (Path(__file__).parents[2] / "schema.graphql").read_text(encoding="utf-8")
    assert stored == PRINTED + "\n", "Run: gql-server schema > schema.graphql"


def test_everything_has_a_description():
    def members(name, thing):
        yield name, thing
        for kind in ("fields", "values", "args"):
            for inner, member in getattr(thing, kind, {}).items():
                yield from members(f"{name}.{inner}", member)

    everything = [
        pair for name, type in TYPES.items() if not is_introspection_type(type) for pair in members(name, type)
    ]
    assert {"Query.sessions.first", "Role.USER"} <= dict(everything).keys()
    assert [name for name, thing in everything if not thing.description] == []


@pytest.mark.parametrize(
    ("name", "stored"),
    {
        "SessionStatus": rows.SessionStatus,
        "Role": rows.Role,
        "Rating": rows.Rating,
        "MessageState": rows.MessageState,
        "ToolCallStatus": parts.CallStatus,
        "FinishReason": rows.FinishReason,
        "RunKind": run_rows.RunKind,
        "RunStatus": run_rows.RunStatus,
        "InterruptKind": run_rows.InterruptKind,
        "InterruptStatus": run_rows.InterruptStatus,
        "ActivityType": activities.ActivityType,
        "BusyPolicy": inputs.BusyPolicy,
    }.items(),
)
def test_enums_hold_what_is_stored(name, stored):
    assert set(TYPES[name].values) == set(get_args(stored))
