"""A repeated id is recognised by a stored hash of its input, so the hash must outlive upgrades."""

from dataclasses import field, make_dataclass

import pytest

from gql_server.base.values import fingerprint
from gql_server.conversations.sessions.inputs import ClientTool, Enqueue, NewMessage, NewPart, NewSession

JSON = {"b": 1, "a": {"z": None, "y": "é"}}
# As version 0.1.0 computed them.
RELEASED = {
    "874a5b276a52e564cb1d1e8dd435b094": (["enqueue", "ann"], Enqueue(content="Hi", id="1")),
    "5dcffcb3c74f950f260f5cd8c9d0b03b": (
        ["enqueue", "ann"],
        Enqueue(content="Hi", metadata=JSON, client_tools=[ClientTool(name="t", parameters=JSON)]),
    ),
    "bd3f4f636f8cf02a79b8b1e827d14be5": (
        ["append", "ann"],
        NewMessage(session_id="1", role="USER", parts=[NewPart(kind="TOOL_CALL", arguments=JSON)]),
    ),
    "d0534594c29580779526c42aa37c4294": (["ann"], NewSession(title="Plans", metadata=JSON)),
}


@pytest.mark.parametrize("released", RELEASED)
def test_a_new_field_changes_the_hash_only_when_it_is_given(released):
    prefix, given = RELEASED[released]
    assert fingerprint([*prefix, given]) == released

    new_fields = [("colour", str, "red"), ("tags", list, field(default_factory=list))]
    later = make_dataclass("Later", new_fields, bases=(type(given),), frozen=True, kw_only=True)
    assert fingerprint([*prefix, later(**vars(given))]) == released
    changes = [{}, {"colour": "blue"}, {"colour": None}, {"tags": ["a"]}]
    assert len({fingerprint([*prefix, later(**vars(given), **change)]) for change in changes}) == len(changes)
