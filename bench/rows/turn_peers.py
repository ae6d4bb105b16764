"""How sessions are made and turns are taken on Aegra and on Agno's AgentOS."""

import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import orjson

from bench import servers
from bench.clients import Http
from bench.data import Store, text
from bench.lab import Lab, Server
from bench.report import expect

Turn = Callable[[Http, str], Awaitable[str]]
# Sessions, each with its owner's key.
Batch = dict[str, str]


@dataclass(frozen=True)
class Workload:
    # The peers' name for the agent.
    agent: str
    # What the user sends, which is the model's script.
    script: str
    earlier_turns: int = 0


@dataclass(frozen=True)
class Peer:
    server: Server
    batches: list[Batch]
    turn: Turn


def aegra_run(agent: str, *texts: str) -> dict[str, object]:
    """The texts are the user's and the agent's by turns."""
    messages = [{"role": "assistant" if n % 2 else "user", "content": said} for n, said in enumerate(texts)]
    return {"assistant_id": agent, "input": {"messages": messages}}


async def on_aegra(lab: Lab, store: Store, model: Server, like: list[Batch], work: Workload) -> Peer:
    """Starts it, with as many sessions as `like` has, for the same users."""
    server = await servers.aegra(lab, store, model)

    async def answer(client: Http, thread: str, *texts: str) -> str:
        state = await client.post(f"/threads/{thread}/runs/wait", aegra_run(work.agent, *texts))
        return str(state["messages"][-1]["content"] if "messages" in state else state)

    async def new_thread(client: Http) -> str:
        thread: str = (await client.post("/threads", {}))["thread_id"]
        if work.earlier_turns:
            earlier = [*map(text, range(2 * work.earlier_turns - 2)), f"say {text(0)}"]
            expect(await answer(client, thread, *earlier), text(0), "the last of the earlier replies")
        client.close()
        return thread

    batches = [{await new_thread(lab.http(server, key)): key for key in batch.values()} for batch in like]
    return Peer(server, batches, lambda client, thread: answer(client, thread, work.script))


# Copies each session's one run, as AgentOS stored it.
_COPY_AGNO_RUNS = """INSERT INTO ai.agno_runs SELECT copy.*
FROM ai.agno_runs run, generate_series(1, $1 - 1) n, concat(run.run_id, '-', n) id, jsonb_populate_record(
    run, jsonb_build_object('run_id', id, 'run_index', n, 'run_data', run.run_data || jsonb_build_object('run_id', id))
) copy"""


async def on_agentos(lab: Lab, store: Store, model: Server, like: list[Batch], work: Workload) -> Peer:
    """Starts it, with as many sessions as `like` has, for the same users."""
    url = await lab.create_database()
    server, tokens = await servers.agentos(lab, store, model, url)

    async def answer(client: Http, session: str, message: str) -> str:
        form = {"message": message, "session_id": session, "background": "true", "stream": "true"}
        stream = await client.send(client.form(f"/agents/{work.agent}/runs", form))
        last_event = orjson.loads(stream.rpartition(b"\ndata: ")[2])
        return str(last_event["content"] if last_event["event"] == "RunCompleted" else last_event)

    async def new_session(client: Http) -> str:
        session = str(uuid.uuid4())
        if work.earlier_turns:
            expect(await answer(client, session, f"say {text(0)}"), text(0), "an earlier reply")
        else:
            await client.post("/sessions?type=agent", {"session_id": session, "agent_id": work.agent})
        client.close()
        return session

    batches = [
        {await new_session(lab.http(server, tokens[key])): tokens[key] for key in batch.values()} for batch in like
    ]
    if work.earlier_turns:
        database = await lab.connect(url)
        await database.execute(_COPY_AGNO_RUNS, work.earlier_turns)
        await database.execute("VACUUM ANALYZE")
    return Peer(server, batches, lambda client, session: answer(client, session, work.script))
