import asyncio
import json
from itertools import product

import pytest

from tests.api.seeding import ids
from tests.support.world import create

PAGE = """edges { cursor node { id } } nodes { id } totalCount
    pageInfo { hasNextPage hasPreviousPage startCursor endCursor }"""


class Pager:
    """One connection, with fixed filters written as GraphQL. `parent` is the field that holds it, if any."""

    def __init__(self, client, name, parent=None, **filters):
        self.client, self.name, self.parent, self.filters = client, name, parent, filters

    @property
    def query(self):
        filters = "".join(f", {name}: {value}" for name, value in self.filters.items() if value is not None)
        field = f"page: {self.name}(first: $first, after: $after, last: $last, before: $before{filters}) {{ {PAGE} }}"
        selection = f"parent: {self.parent} {{ {field} }}" if self.parent else field
        return f"query($first: Int, $after: String, $last: Int, $before: String) {{ {selection} }}"

    async def page(self, **window):
        data = await self.client.data(self.query, **window)
        page = data.get("parent", data)["page"]
        cursors = [edge["cursor"] for edge in page["edges"]] or [None]
        assert (page["pageInfo"]["startCursor"], page["pageInfo"]["endCursor"]) == (cursors[0], cursors[-1])
        assert [edge["node"] for edge in page["edges"]] == page["nodes"]
        return page

    async def check(self, expected, size=7):
        """Walks it from both ends."""
        after = before = None
        for start in range(0, max(len(expected), 1), size):
            page = await self.page(first=size, after=after)
            assert outline(page) == (start > 0, expected[start : start + size], start + size < len(expected)), (
                self.filters
            )
            assert page["totalCount"] == len(expected)
            after = page["pageInfo"]["endCursor"]

            end = len(expected) - start
            page = await self.page(last=size, before=before)
            assert outline(page) == (end > size, expected[max(end - size, 0) : end], start > 0), self.filters
            before = page["pageInfo"]["startCursor"]


def outline(page):
    return page["pageInfo"]["hasPreviousPage"], ids(page), page["pageInfo"]["hasNextPage"]


def quoted(value):
    return value and json.dumps(value)


def by_age(rows, time="created_at", reverse=False):
    return ids(sorted(rows, key=lambda row: (getattr(row, time), row.id), reverse=reverse))


async def test_messages_under_every_combination_of_filters(ada, seed):
    agents = [seed.agent().id, seed.agent().id]
    sessions = [seed.session(), seed.session(), seed.session("bob"), seed.session(tenant="other")]
    pick = seed.random.choice
    rows = [
        seed.message(
            pick(sessions[:2] + sessions),
            "" if (deleted := number % 11 == 0) else pick(["red fox", "red hen"]),
            pick(["USER", "USER", "ASSISTANT", "SYSTEM"]),
            agent_id=pick(agents),
            channel=pick(["api", "sms"]),
            deleted=deleted,
            selected=number % 7 > 0,
        )
        for number in range(120)
    ]
    await seed.save()
    hers = [row for row in rows if (row.tenant_id, row.owner) == ("default", "ada") and row.role != "SYSTEM"]

    for session, agent, channel, role, word in product(
        [None, sessions[0].id], [None, agents[0]], [None, "sms"], [None, "USER"], [None, "fox"]
    ):
        found = [
            row
            for row in hers
            if row.in_transcript
            and session in (None, row.session_id)
            and agent in (None, row.agent_id)
            and channel in (None, row.channel)
            and role in (None, row.role)
            and (word or "") in row.content
        ]
        filters = {"sessionId": session, "agentId": agent, "channel": channel, "search": word}
        pager = Pager(ada, "messages", role=role, **{name: quoted(value) for name, value in filters.items()})
        await pager.check(ids(found) if session else by_age(found, "placed_at"), size=len(found) // 3 + 1)


async def test_sessions_under_every_combination_of_filters(ada, seed):
    agents = [seed.agent().id, seed.agent().id]
    pick = seed.random.choice
    rows = [
        seed.session(
            pick(["ada", "ada", "bob"]),
            agent_ids=pick([agents[1:], agents[::-1]]),
            status=pick(["IDLE", "FAILED"]),
            title=pick(["100% Éclair", "100 buns", None]),
        )
        for _ in range(60)
    ]
    await seed.save()
    for agent, status, search, order in product(
        [None, agents[0]], [None, "FAILED"], [None, "0% éc"], ["CREATED", "ACTIVITY"]
    ):
        found = [
            row
            for row in rows
            if row.owner == "ada"
            and agent in (None, *row.agent_ids)
            and status in (None, row.status)
            and (not search or row.title == "100% Éclair")
        ]
        pager = Pager(ada, "sessions", agentId=quoted(agent), status=status, search=quoted(search), orderBy=order)
        expected = by_age(found, "created_at" if order == "CREATED" else "active_at", reverse=True)
        await pager.check(expected, size=len(found) // 3 + 1)


async def test_runs_under_every_combination_of_filters(ada, seed):
    agents = [seed.agent().id, seed.agent().id]
    sessions = [seed.session(), seed.session(), seed.session("bob")]
    pick = seed.random.choice
    rows = [
        seed.run(pick(sessions), pick(["TURN", "HANDOFF"]), pick(["QUEUED", "FAILED"]), agent_id=pick(agents))
        for _ in range(80)
    ]
    await seed.save()
    for session, agent, status, kind in product(
        [None, sessions[0].id], [None, agents[0]], [None, "QUEUED", "FAILED"], [None, "TURN"]
    ):
        found = [
            row
            for row in rows
            if row.owner == "ada"
            and session in (None, row.session_id)
            and agent in (None, row.agent_id)
            and status in (None, row.status)
            and kind in (None, row.kind)
        ]
        pager = Pager(ada, "runs", sessionId=quoted(session), agentId=quoted(agent), status=status, kind=kind)
        await pager.check(by_age(found), size=len(found) // 3 + 1)


async def test_agents(api, seed):
    default = (await api.data('{ agent(handle: "default") { id } }'))["agent"]["id"]
    rows = [seed.agent(deleted=number % 4 == 0) for number in range(20)]
    await seed.save()
    await Pager(api, "agents").check([*by_age(row for row in rows if not row.deleted), default])


async def test_lists_in_a_session_and_a_run(api, seed):
    session = seed.session()
    messages = [seed.message(session) for _ in range(14)]
    runs = []
    for turn in range(5):
        runs.append(seed.run(session, dropped=turn == 2, prompt_id=messages[0].id, reply_id=messages[1].id))
        seed.run(session, "SUBAGENT", parent_id=runs[-1].id)
        runs.append(seed.run(session, "HANDOFF", hop=1, prompt_id=messages[1].id, reply_id=messages[2].id))
    await seed.save()
    parent = f'session(id: "{session.id}")'
    await Pager(api, "messages", parent).check(ids(messages))
    await Pager(api, "messages", parent, afterSequence=5).check(ids(messages[5:]))
    await Pager(api, "runs", parent).check(ids(run for run in runs if not run.dropped), size=3)
    await Pager(api, "runs", parent, includeDropped="true").check(ids(runs), size=3)
    await Pager(api, "messages", f'run(id: "{runs[0].id}")').check(ids(messages[:2]), size=1)
    await Pager(api, "messages", f'run(id: "{runs[1].id}")').check([messages[2].id], size=1)


async def test_windows(api, seed):
    session = seed.session()
    rows = ids([seed.message(session) for _ in range(60)])
    await seed.save()
    pager = Pager(api, "messages", f'session(id: "{session.id}")')
    cursors = [edge["cursor"] for edge in (await pager.page(first=500))["edges"]]

    assert outline(await pager.page()) == (False, rows[:50], True)
    assert outline(await pager.page(before=cursors[55])) == (True, rows[5:55], True)
    assert outline(await pager.page(first=0)) == (False, [], True)
    assert outline(await pager.page(after=cursors[-1])) == (True, [], False)
    assert outline(await pager.page(last=5, before=cursors[0])) == (False, [], True)
    assert outline(await pager.page(first=9, after=cursors[2], before=cursors[6])) == (True, rows[3:6], False)
    assert outline(await pager.page(last=2, after=cursors[2], before=cursors[6])) == (True, rows[4:6], True)

    await api.data("mutation($id: ID!) { deleteMessage(id: $id) { deletedId } }", id=rows[0])
    assert outline(await pager.page(first=2, after=cursors[0])) == (False, rows[1:3], True)


async def test_each_parent_gets_its_own_page(api, seed):
    sessions = [seed.session() for _ in range(5)]
    transcripts = {session.id: ids([seed.message(session) for _ in range(n)]) for n, session in enumerate(sessions)}
    await seed.save()
    data = await api.data(f"{{ sessions {{ nodes {{ id messages(last: 2) {{ {PAGE} }} }} }} }}")
    assert {
        node["id"]: (*outline(node["messages"]), node["messages"]["totalCount"]) for node in data["sessions"]["nodes"]
    } == {id: (len(rows) > 2, rows[-2:], False, len(rows)) for id, rows in transcripts.items()}


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("name", ["sessions", "messages", "transcript"])
async def test_nothing_is_skipped_or_repeated_while_rows_are_added(api, seed, name, backward):
    sessions = [seed.session() for _ in range(20)]
    messages = [seed.message(sessions[0]) for _ in range(20)]
    await seed.save()
    pager = Pager(api, "messages", f'session(id: "{sessions[0].id}")') if name == "transcript" else Pager(api, name)
    seen, cursor, more = [], None, True
    while more:
        page, *_ = await asyncio.gather(
            pager.page(last=4, before=cursor) if backward else pager.page(first=4, after=cursor),
            create(api, "createSession", "session"),
            create(api, "appendMessage", "message", sessionId=sessions[0].id, role="USER", content="new"),
        )
        seen += ids(page)
        info = page["pageInfo"]
        cursor, more = (
            (info["startCursor"], info["hasPreviousPage"]) if backward else (info["endCursor"], info["hasNextPage"])
        )
    assert len(seen) == len(set(seen))
    assert set(seen) >= set(ids(sessions if name == "sessions" else messages))


async def test_bad_windows_and_cursors(api, seed):
    sessions = [seed.session(), seed.session()]
    for session in sessions:
        seed.message(session)
    await seed.save()
    pagers = [
        Pager(api, "sessions"),
        Pager(api, "sessions", orderBy="ACTIVITY"),
        Pager(api, "agents"),
        Pager(api, "messages"),
        *(Pager(api, "messages", f'session(id: "{session.id}")') for session in sessions),
    ]
    cursors = [(await pager.page())["pageInfo"]["endCursor"] for pager in pagers]
    feed_cursor = (await api.data("{ agentMessageCursor }"))["agentMessageCursor"]

    async def refusal(pager, **window):
        return (await api.error(pager.query, **window))["extensions"]

    for pager, own in zip(pagers, cursors, strict=True):
        tag, _, keys = own.partition("_")
        damaged = ["", "x", f"{tag}_", own + "_1", own + "'", f"{tag}_{'9' * 30}{keys}", f"{tag}_-{'9' * 17}{keys}"]
        for cursor in [*damaged, feed_cursor, *(other for other in cursors if other != own)]:
            assert await refusal(pager, after=cursor) == {"code": "CURSOR_INVALID", "field": "after"}, cursor
    assert await refusal(pagers[0], before="x") == {"code": "CURSOR_INVALID", "field": "before"}
    assert await refusal(pagers[0], first=-1) == {"code": "BAD_USER_INPUT", "field": "first"}
    assert await refusal(pagers[0], first=1, last=1) == {"code": "BAD_USER_INPUT", "field": "last"}
    assert await refusal(pagers[0], last=501) == {"code": "LIMIT_EXCEEDED", "field": "last"}
