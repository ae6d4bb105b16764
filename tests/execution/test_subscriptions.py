import asyncio
import itertools
import sys
from types import SimpleNamespace

import orjson
import pytest

from gql_server.base.errors import CursorExpired, StatementTimeout, Unavailable
from gql_server.base.scope import Scope
from gql_server.server.api.context import SubjectGone
from gql_server.server.api.execution import RequestErrors
from gql_server.storage.feed.entries import Entry
from gql_server.testing.waiting import eventually

LOADED = "subscription { items { n loaded } }"


class ItemEntry(Entry):
    def __init__(self, n):
        self.n = n


@pytest.fixture
async def subscribe(world):
    engine, opened = world.engine(), []

    async def subscribe(query, variables=None, scope=None):
        opened.append(await engine.subscribe(await engine.prepare(query), variables, lambda: world.context(scope)))
        return opened[-1]

    yield subscribe
    for subscription in opened:
        await subscription.aclose()


async def next_item(subscription):
    return orjson.loads(await anext(subscription))["data"]["items"]


@pytest.mark.parametrize("root", ["ROOT", "... { ROOT }", "...F } fragment F on Subscription { ROOT"])
async def test_an_event_is_executed_once_whatever_cursor_each_subscriber_came_from(subscribe, world, root):
    query = "subscription ($after: String) { " + root.replace("ROOT", "items(after: $after) { loaded }") + " }"
    subscriptions = [await subscribe(query, {"after": str(n)}) for n in range(5)]
    for n in range(2):
        world.publish(ItemEntry(n))
        bodies = [*await asyncio.gather(*map(anext, subscriptions[:4])), await anext(subscriptions[4])]
        assert all(body is bodies[0] for body in bodies)
    first, second = world.loaded_in
    assert first is not second


async def test_a_shared_result_goes_with_its_entry(subscribe, world):
    subscription = await subscribe(LOADED)
    world.publish(ItemEntry(1))
    body = await anext(subscription)
    references = sys.getrefcount(body)
    await subscription.aclose()
    assert sys.getrefcount(body) == references - 1


async def test_callers_with_different_rights_never_share(subscribe, world):
    scopes = [Scope(*parts) for parts in itertools.product(["acme", "other"], ["ann", "bob"], [True, False])]
    subscriptions = [await subscribe("subscription { items { reader loaded } }", scope=scope) for scope in scopes]
    world.publish(ItemEntry(1))
    assert [item["reader"] for item in await asyncio.gather(*map(next_item, subscriptions))] == list(map(repr, scopes))


@pytest.mark.parametrize(
    "selection",
    ["{ loaded(suffix: $s) } }", "{ ...F } } fragment F on Item { loaded(suffix: $s) }"],
    ids=["inline", "fragment"],
)
async def test_variables_that_the_selection_uses_keep_results_apart(subscribe, world, selection):
    query = "subscription ($s: String!) { items(after: $s) " + selection
    subscriptions = [await subscribe(query, {"s": suffix}) for suffix in "aba"]
    world.publish(ItemEntry(1))
    assert [(await next_item(subscription))["loaded"] for subscription in subscriptions] == ["oka", "okb", "oka"]
    assert len(world.loaded_in) == 2


async def test_directives_and_other_operations_keep_results_apart(subscribe, world):
    query = "subscription ($if: Boolean!) { items { n @include(if: $if) } }"
    subscriptions = [
        await subscribe(query, {"if": True}),
        await subscribe(query, {"if": False}),
        await subscribe(LOADED),
    ]
    world.publish(ItemEntry(1))
    assert [await next_item(each) for each in subscriptions] == [{"n": 1}, {}, {"n": 1, "loaded": "ok"}]


@pytest.mark.parametrize("leaving", [0, 1], ids=["the one who executes", "one who waits"])
async def test_a_subscriber_who_leaves_does_not_break_the_others(subscribe, world, leaving):
    world.outcomes = [slow := asyncio.Future()]
    readers = [asyncio.create_task(next_item(await subscribe(LOADED))) for _ in range(3)]
    world.publish(ItemEntry(1))
    await eventually(lambda: world.loaded_in)
    (gone := readers.pop(leaving)).cancel()
    await asyncio.wait([gone])
    if not slow.done():
        slow.set_result("ok")
    assert await asyncio.gather(*readers) == [{"n": 1, "loaded": "ok"}] * 2


async def test_an_event_whose_subject_is_gone_is_skipped_for_all(subscribe, world):
    world.outcomes = [SubjectGone()]
    subscriptions = [await subscribe(LOADED), await subscribe(LOADED)]
    world.publish(ItemEntry(1))
    world.publish(ItemEntry(2))
    assert [(await next_item(subscription))["n"] for subscription in subscriptions] == [2, 2]


async def test_a_passing_fault_is_retried(subscribe, world):
    world.outcomes = [Unavailable("Down."), StatementTimeout(), "back"]
    subscription = await subscribe(LOADED)
    world.publish(ItemEntry(1))
    assert orjson.loads(await anext(subscription)) == {"data": {"items": {"n": 1, "loaded": "back"}}}


async def test_a_selection_that_always_times_out_is_reported(subscribe, world):
    world.outcomes = [StatementTimeout()] * 9
    subscription = await subscribe(LOADED)
    world.publish(ItemEntry(1))
    assert orjson.loads(await anext(subscription))["errors"][0]["extensions"] == {"code": "LIMIT_EXCEEDED"}


async def test_a_snapshot_is_sent_only_when_its_result_differs(subscribe, world):
    subscription = await subscribe("subscription { items { n } }")
    for n in [1, 1, 2, 2, 1]:
        world.publish(SimpleNamespace(n=n))
    world.publish(None)
    assert [orjson.loads(body)["data"]["items"]["n"] async for body in subscription] == [1, 2, 1]


@pytest.mark.parametrize(
    ("fault", "code", "passing"),
    [
        (CursorExpired("Too old."), "CURSOR_EXPIRED", False),
        (KeyError(), "INTERNAL", False),
        (StatementTimeout(), "LIMIT_EXCEEDED", True),
    ],
)
async def test_a_stream_that_fails_raises_a_coded_error(subscribe, world, fault, code, passing):
    subscription = await subscribe(LOADED)
    world.publish(fault)
    with pytest.raises(RequestErrors) as failed:
        await anext(subscription)
    assert (failed.value.code, failed.value.passing) == (code, passing)


async def test_closing_ends_the_stream(subscribe, world):
    subscription = await subscribe(LOADED)
    world.publish(ItemEntry(1))
    await anext(subscription)
    await subscription.aclose()
    assert world.streams == []


async def test_an_admins_subscription_is_refused_to_a_user_before_it_opens(subscribe, world):
    with pytest.raises(RequestErrors) as refused:
        await subscribe("subscription { secrets { n } }", scope=Scope("acme", "ann", False))
    assert (refused.value.code, world.streams) == ("FORBIDDEN", [])


async def test_a_users_different_documents_have_a_budget(world):
    one, other = "subscription { items { a: n } }", "subscription { items { b: n } }"
    engine = world.engine(subscription_bytes_per_user=int(1.5 * (await world.engine().prepare(one)).size_bytes) + 3_000)

    async def subscribe(query, subject="ada"):
        return await engine.subscribe(
            await engine.prepare(query), None, lambda: world.context(Scope("acme", subject, False))
        )

    alike = [await subscribe(one) for _ in range(3)]
    with pytest.raises(RequestErrors) as refused:
        await subscribe(other)
    assert refused.value.code == "LIMIT_EXCEEDED"
    await (await subscribe(other, "bob")).aclose()
    for subscription in alike * 2:
        await subscription.aclose()
    await (await subscribe(other)).aclose()
    assert not engine._subscribed
