"""Following a turn reads each of its steps a bounded number of times."""

from types import SimpleNamespace

import pytest

from gql_server.base.scope import Scope
from gql_server.conversations.runs.turn_state import current_run, read_turn
from gql_server.conversations.sessions.store import read_session
from gql_server.testing.model import Gate, ToolCall
from gql_server.testing.waiting import eventually
from tests.chat_protocols.stored import only_session
from tests.clients.users import token
from tests.support.conversation import mutate


@pytest.mark.parametrize("scope", [Scope.admin("default"), Scope("default", "ada")], ids=["admin", "user"])
async def test_a_step_costs_the_same_however_many_came_before(start_shop, model, scope):
    server = await start_shop(auth={})
    db, gates, sizes = server.backend.db, [Gate() for _ in range(4)], []
    for gate, steps in zip(gates, (2, 1, 18, 1), strict=True):
        for _ in range(steps - 1):
            model.reply("Looking.", ToolCall("find_order"))
        model.reply("Look", gate, "ing.", ToolCall("find_order"))
    await mutate(server.client(token()), "enqueueMessage", content="@clerk Go")
    id = (await only_session(server.admin)).id

    async def fetch(*args):
        records = await db.fetch(*args)
        sizes[-1] += len(str([tuple(record) for record in records]))
        return records

    turn = None
    for gate in gates:
        await gate.reached()
        run = await current_run(db, await read_session(db, scope, id))

        async def once_it_is_stored(run=run):
            whole = await read_turn(db, scope, run)
            parts = whole.parts_of(*whole.chain)
            return parts and parts[-1].text == "Look" and whole

        whole = await eventually(once_it_is_stored)
        sizes.append(0)
        turn = await read_turn(SimpleNamespace(fetch=fetch), scope, run, turn)
        assert turn.parts_of(*turn.chain) == whole.parts_of(*whole.chain)
        gate.release()
    assert sizes[3] < 1.2 * sizes[1]
