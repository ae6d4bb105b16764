"""Two servers, one of which also runs agents, and two workers keep the promises while everything under them breaks."""

import asyncio
import random
from collections import Counter
from functools import partial

import pytest

from gql_server.base.config import Config
from gql_server.base.tasks import background as running
from gql_server.catalog.auth.keys import create_key
from gql_server.storage.db.database import open_database
from gql_server.testing.model import ScriptedModel
from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually
from tests.accounts.crm import running_crm
from tests.chaos import (
    accounts,
    actors,
    background,
    drafts,
    features,
    guests,
    outages,
    shared_state,
    steering,
    takeovers,
    usage,
)
from tests.chaos.faults import Faults
from tests.support import ledger
from tests.support.clients import Client
from tests.support.conversation import Conversation, Mirror, create_agent
from tests.support.receiver import ENV, Receiver
from tests.support.tasks import in_own_task

LEASE_SECONDS = 2
ATTEMPTS = 5
MESSAGES_PER_SECOND = 20
# A longer run has more sessions, not longer ones, and starts each when another has ended. So its time grows linearly.
SESSION_LENGTH, SESSIONS_AT_ONCE = 12, 60
# There is one session with takeovers, and one with steering, for this many others.
SESSIONS_PER_SPECIAL = 100
# The first is uvicorn's, when a start is given up.
EXPECTED_ERRORS = ("graceful shutdown", "The service purge_files failed")


def assert_session(state, plans, script, recorded, newest_answers, reports):
    """Returns the ids of its complete replies, without those that report pending calls."""
    runs, messages = (
        [node for node in state[name]["nodes"] if node["id"] not in reports] for name in ("runs", "messages")
    )
    assert [run["id"] for run in runs] == [plan.run_id for plan in plans]
    completed, said, attached = [], set(), set()
    for plan, run in zip(plans, runs, strict=True):
        if messages and messages[0]["id"] == plan.id:
            assert messages.pop(0)["content"] == plan.content.replace(actors.KEY, actors.KEY_MARK)
            said.add(plan.mark)
            attached |= {plan.file_mark} if plan.kind == "file" else set()
        else:
            assert (plan.kind, run["status"], run["dropped"]) == ("cancelled", "ABORTED", True)
            continue
        reply = messages.pop(0) if messages and messages[0]["role"] == "ASSISTANT" else None
        assert recorded[plan.label] <= 1, f"{plan} made its call twice"
        if run["status"] == "COMPLETED":
            assert plan.kind != "refused"
            assert reply["state"] == "COMPLETE"
            assert reply["content"] == script.answers[plan.label][newest_answers[reply["id"]]]
            shown = script.shown[plan.label]
            assert said <= shown, "a message was neither shown nor summarised"
            assert attached <= shown or actors.FILE_WITHHELD in shown, "a file was left out in silence"
            calls = [part for part in reply["parts"] if part["__typename"] == "ToolCallPart"]
            assert len(calls) == (actors.KINDS[plan.kind][1] in actors.CALLS)
            if calls and calls[0]["status"] == "SUCCEEDED" and plan.kind not in ("subagent", "lookup"):
                assert recorded[plan.label] == 1
            completed.append(reply["id"])
        elif run["status"] == "ABORTED":
            assert plan.kind == "cancelled"
            assert reply is None or reply["state"] == "ABORTED"
        else:
            assert run["status"] == "FAILED"
            assert plan.kind == "refused" or run["attempt"] == ATTEMPTS, (plan, run)
            assert reply is None or reply["state"] == "INVALID"
    assert messages == []
    return completed


async def clients_with_key(stack, url, servers, role, subject=None):
    async with open_database(url, Config()) as db:
        _, key = await create_key(db, "default", role, subject)
    clients = [Client(server.url, key) for server in servers]
    for client in clients:
        stack.push_async_callback(client.close)
    return clients


@pytest.mark.slow
@pytest.mark.timeout(0)  # its limit depends on its length
async def test_chaos(request, private_postgres, spawn, stack, model, tmp_path):
    seed, messages = request.config.getoption("--chaos-seed"), request.config.getoption("--chaos-messages")
    async with asyncio.timeout(600 + 4 * messages / MESSAGES_PER_SECOND):
        await run_chaos(seed, -(-messages // SESSION_LENGTH), private_postgres, spawn, stack, model, tmp_path)


async def run_chaos(seed, sessions, private_postgres, spawn, stack, model, tmp_path):
    rng, url, script = random.Random(seed), private_postgres.url, actors.Script()
    model.script = script
    receiver = await stack.enter_async_context(Receiver())
    studio = await stack.enter_async_context(ScriptedModel())
    studio.script = actors.Script()
    config = {
        "auth": {"guests": guests.CONFIG},
        "tools": {"tally": shared_state.tool(tmp_path)},
        "webhooks": {"chaos": background.flaky_webhook(random.Random(seed), receiver)},
        "providers": {"lab": model.provider | {"context_tokens": 8_000}, "studio": studio.provider},
        "prices": {f"lab:{name}": usage.PRICE for name in ("talker", "scribe", "newcomer", "seller", *actors.CALLS)},
        "runs": {
            "lease_seconds": LEASE_SECONDS,
            "attempts": ATTEMPTS,
            "summary_model": "lab:scribe",
            "title_model": "lab:scribe",
        },
        "retention": {"delta_seconds": 1, "interval_seconds": 1},
    }
    services = outages.Outages(ledger_path := tmp_path / "ledger")
    env = ENV | {"GQL_SECRET_KEY": "k" * 32} | await services.start(stack, config)
    crm = await stack.enter_async_context(in_own_task(running_crm()))
    config["tool_servers"]["crm"] = crm.section
    commands = [("serve", "--no-worker"), ("serve",), ("worker",), ("worker",)]
    processes = await asyncio.gather(
        *(spawn(*command, "--database-url", url, config=config, env=env) for command in commands)
    )
    servers = await clients_with_key(stack, url, processes[:2], "ADMIN")
    shoppers = await clients_with_key(stack, url, processes[:2], "USER", guests.USER)
    server = servers[0]

    library = await features.create_library(server)
    agents = await features.create_agents(server, library)
    counter = await create_agent(server, "counter", tools=["tally"])
    seller = await create_agent(server, "seller", tools=["crm"])
    newcomer, apprentice = await drafts.start_rollout(server), await drafts.prepare_experiments(f"{seed} cases", server)
    await usage.set_budgets(server)
    ids, seconds_apart = (
        [actors.new_id(rng) for _ in range(sessions)],
        min(sessions, SESSIONS_AT_ONCE) / MESSAGES_PER_SECOND,
    )
    chats = [await Conversation.start(server, id=id, owner=id) for id in ids]
    plans = {id: actors.plan_messages(rng, SESSION_LENGTH, seconds_apart) for id in ids}
    mirrors = {chat.id: rng.choice([Mirror, actors.PartMirror])(await chat.state()) for chat in chats}
    start = (await server.data("{ agentMessageCursor }"))["agentMessageCursor"]
    repeating = await background.start_schedules(url, server, agents["talker"], (await Conversation.start(server)).id)
    specials = range(-(-sessions // SESSIONS_PER_SPECIAL))
    staffed, steered = [[await Conversation.start(server) for _ in specials] for _ in range(2)]
    thrifty = await Conversation.start(server, owner=usage.THRIFTY)
    records, newest_answers, unwritten = [[], [], []], Counter(), set(ids)
    faults = Faults(random.Random(seed), private_postgres, processes[:2], processes[2:], LEASE_SECONDS)
    places = asyncio.Semaphore(SESSIONS_AT_ONCE)

    def follow(id):
        return actors.follow_session(id, servers, id, mirrors[id], newest_answers)

    async def converse(id):
        async with places:
            follower = group.create_task(follow(id))
            await actors.write(id, servers, id, plans[id], agents, mirrors[id])
            unwritten.remove(id)
            for plan in plans[id]:
                await eventually(partial(actors.has_ended, mirrors[id], plan), 180)
            follower.cancel()

    async def each(chats, act, agent):
        return [
            await act(f"{seed} {agent} {n}", servers, chat.id, agents[agent], seconds_apart)
            for n, chat in enumerate(chats)
        ]

    def meanwhile(act, clients, agent_id, *more):
        own_seed = f"{seed} {act.__name__}"
        return group.create_task(act(own_seed, clients, agent_id, seconds_apart, lambda: not unwritten, *more))

    async with asyncio.TaskGroup() as group:
        clients = [
            actors.approve_all(rng.random(), servers),
            *(actors.follow_replies(rng.random(), servers, start, record) for record in records),
        ]
        clients = [group.create_task(client) for client in clients]
        conversations = [group.create_task(converse(id)) for id in ids]
        staff = group.create_task(each(staffed, takeovers.take_over_repeatedly, "talker"))
        steerer = group.create_task(each(steered, steering.steer_repeatedly, "clerk"))
        spender = group.create_task(usage.spend_until_refused(rng.random(), servers, thrifty.id, agents["talker"]))
        breaker = group.create_task(services.inject(seed, until=lambda: not unwritten))
        librarian = group.create_task(outages.add_documents(seed, servers, library, until=breaker.done))
        patcher = meanwhile(shared_state.patch_repeatedly, servers, counter)
        visitor = meanwhile(guests.visit_repeatedly, shoppers, agents["talker"])
        customers = meanwhile(drafts.chat_during_rollout, servers, newcomer)
        experimenter = meanwhile(drafts.experiment_repeatedly, servers, apprentice)
        signer = meanwhile(accounts.sign_in_repeatedly, servers, seller, crm)
        await faults.inject(until=lambda: not unwritten and staff.done() and steerer.done())
        others = spender, breaker, librarian, patcher, visitor, customers, experimenter, signer
        await asyncio.wait([*conversations, *others])
        await eventually(lambda: background.assert_schedules_kept_going(url), 60)
        await background.stop_schedules(server, repeating)

        async def all_finished():
            unfinished = """SELECT id, status::text FROM runs WHERE finished_at IS NULL
            UNION ALL SELECT id, waits_for FROM pending_calls WHERE waits_for IS NOT NULL"""
            assert await sql(url, unfinished) == []
            return True

        await eventually(all_finished, 180)
        await eventually(lambda: features.assert_jobs_are_done(url), 60)
        states = {chat.id: await chat.state() for chat in chats}
        stored = await sql(
            url, "SELECT id::text, content FROM messages WHERE role = 'ASSISTANT' AND state = 'COMPLETE' AND selected"
        )
        for id, state in states.items():
            if mirrors[id].cursor != (end := state["eventCursor"]):
                async with running(follow(id)):
                    await eventually(lambda id=id, end=end: mirrors[id].cursor == end)
        await eventually(lambda: all(len(record) >= len(stored) for record in records))
        for client in clients:
            client.cancel()

    assert records[0] == records[1] == records[2]
    delivered = [(event["message"]["id"], event["message"]["content"]) for event in records[0]]
    assert sorted(delivered) == sorted(map(tuple, stored))
    notes = [text for (text,) in await sql(url, "SELECT text FROM memories")]
    recorded = Counter(ledger.entries(ledger_path) + notes)
    place = {id: place for place, (id, _) in enumerate(delivered)}
    answered, reports = 0, await features.assert_each_pending_call_was_reported_once(url)
    for id, state in states.items():
        mirrors[id].assert_equals(state)
        completed = assert_session(state, plans[id], script, recorded, newest_answers, reports)
        assert completed == sorted(completed, key=place.get)
        answered += len(completed)
    assert any(mirror.part_changes for mirror in mirrors.values() if isinstance(mirror, actors.PartMirror))
    for chat, rounds in zip(staffed, staff.result(), strict=True):
        takeovers.assert_staff_alone_answered(await chat.state(), rounds, script)
    joined = await steering.assert_each_was_heard_once(steered, steerer.result(), script)
    print(await features.assert_features_held(url, server, plans), f"{joined} messages joined a run")
    patches = await shared_state.assert_each_patch_was_applied_once(url, server, patcher.result())
    await guests.assert_each_chat_became_the_users(url, shoppers[0], visitor.result(), ATTEMPTS)
    await drafts.assert_each_owner_kept_one_version(url)
    await drafts.assert_experiments_acted_on_nothing(url, server, experimenter.result(), recorded)
    print(f"{patches} patches, {len(visitor.result())} guests, experiments:", Counter(experimenter.result().values()))
    print(await accounts.assert_each_acted_as_themselves(url, crm, processes))
    await features.assert_the_key_went_nowhere(url, model)
    ticks = await background.assert_every_tick_fired_once(url)
    events = await eventually(lambda: background.assert_every_event_was_delivered(url, receiver), 120)
    print(await eventually(lambda: usage.assert_usage_matches_the_model(url, model), 60))
    await usage.assert_the_budget_held(url)
    await eventually(lambda: services.assert_all_recovered(url), 120)

    outcomes = await sql(url, "SELECT status, error_code, count(*), sum(attempt) FROM runs GROUP BY 1, 2")
    print(dict(faults.done + services.done), [tuple(outcome) for outcome in outcomes], f"{recorded.total()} tool calls")
    print(f"{ticks} turns by schedule, {events} events in {len(receiver.received)} requests")
    assert answered > 0.8 * sessions * SESSION_LENGTH
    assert recorded

    one_of_each_kind = {plan.kind: plan.label for id in ids for plan in plans[id]}
    await services.assert_erasure_outlasts_the_bucket(url, server, ids, one_of_each_kind.values())
    errors = [line for process in processes for line in process.logs.splitlines() if " ERROR " in line]
    assert not [line for line in errors if not any(expected in line for expected in EXPECTED_ERRORS)]
