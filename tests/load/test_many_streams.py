import asyncio

from gql_server.engine.providers.endpoint import _Turnstile
from gql_server.testing.model import Gate
from gql_server.testing.waiting import eventually
from tests.support.conversation import AGENT_MESSAGES, mutate

STREAMS = 110


async def test_streams_that_take_turns_at_being_read_lose_nothing(start_server, model, monkeypatch):
    # On a slow machine, the last of the messages waits long for a connection.
    server = await start_server({"database": {"wait_seconds": 30}})
    turns, wait = [], _Turnstile.wait
    monkeypatch.setattr(_Turnstile, "wait", lambda *args: turns.append(1) or wait(*args))
    middle, end = Gate(), Gate()
    model.script = lambda request: [request.last_user_text, middle, " and", end, " on"]
    replies = await server.subscribe(AGENT_MESSAGES)
    await asyncio.gather(*(mutate(server, "enqueueMessage", content=str(number)) for number in range(STREAMS)))
    await eventually(lambda: len(model.requests) == STREAMS)
    middle.release()
    await eventually(lambda: len(turns) >= STREAMS)
    end.release()
    received = {(await replies.next())["message"]["content"] for _ in range(STREAMS)}
    assert received == {f"{number} and on" for number in range(STREAMS)}
