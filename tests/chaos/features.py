"""The agents of the chaos test, and what must hold of its ratings, indexes, titles and summaries."""

from functools import partial
from types import SimpleNamespace

from gql_server.testing.postgres import sql
from tests.support.conversation import create_agent
from tests.support.places import places_with
from tests.support.rollouts import assert_each_run_was_counted_once
from tests.support.world import create

SEARCH = "query($word: String!) { messages(search: $word) { nodes { id } } }"
_COUNTS = """SELECT (SELECT count(*) FROM summaries) AS summaries, (SELECT count(*) FROM memories) AS notes,
    (SELECT count(*) FROM sessions WHERE title LIKE 'Of %') AS titles,
    (SELECT count(*) FROM file_references) AS files,
    (SELECT count(*) FROM messages WHERE role = 'ASSISTANT' AND content LIKE '%[secret]') AS redacted_replies,
    (SELECT count(*) FROM interrupts WHERE for_staff AND approved) AS staff_approvals,
    (SELECT count(*) FROM pending_calls WHERE interrupt_id IS NULL) AS background_calls,
    (SELECT count(*) FROM pending_calls WHERE interrupt_id IS NOT NULL) AS overtaken_approvals,
    (SELECT count(*) FROM parts WHERE name = 'search_knowledge' AND result::text LIKE '%shelf%') AS lookups"""


async def create_library(server):
    base = await create(server, "createKnowledgeBase", "knowledgeBase", name="Library")
    await create(server, "createDocument", "document", knowledgeBaseId=base, title="Index", text="A lookup: top shelf.")
    return base


async def create_agents(server, base):
    settings = {
        "talker": {"guards": ["secrets"]},
        "clerk": {"tools": ["ledger"], "guards": ["secrets"]},
        "courier": {"tools": ["slow_ledger"]},
        "careful": {"tools": ["ledger"], "approvalTools": ["record"]},
        "guarded": {"tools": ["ledger"], "staffApprovalTools": ["record"]},
        "keeper": {"tools": ["remember"]},
        "librarian": {"knowledgeBaseIds": [base]},
    }
    agents = {name: await create_agent(server, name, summarizeHistory=True, **own) for name, own in settings.items()}
    return agents | {"boss": await create_agent(server, "boss", summarizeHistory=True, subagentIds=[agents["careful"]])}


async def assert_jobs_are_done(url):
    assert await sql(url, "SELECT kind, error FROM jobs WHERE kind IN ('title', 'index_message')") == []
    return True


async def assert_each_pending_call_was_reported_once(url):
    """Returns the ids of the reporting runs and of their messages."""
    assert await sql(url, "SELECT id FROM parts WHERE status = 'PENDING'") == []
    reported = await sql(
        url,
        """SELECT ended, runs.id::text FROM runs JOIN messages ON messages.id = prompt_id AND selected,
        jsonb_array_elements_text(metadata -> 'endedCalls') ended WHERE trigger = 'TOOL_RESULT'""",
    )
    ended = await sql(url, "SELECT id::text, report_run_id::text FROM pending_calls")
    assert sorted(map(tuple, reported)) == sorted(map(tuple, ended))
    runs = await sql(url, "SELECT id::text, prompt_id::text, reply_id::text FROM runs WHERE trigger = 'TOOL_RESULT'")
    return {id for run in runs for id in run}


async def assert_the_key_went_nowhere(url, model):
    """Both pieces in which a reply streams the key have this word."""
    assert await places_with(SimpleNamespace(fetch=partial(sql, url)), "planted") == set()
    assert not any("planted" in str(request.body) for request in model.requests)


async def assert_features_held(url, server, plans_by_session):
    """Returns how often each was used."""
    plans = [plan for plans in plans_by_session.values() for plan in plans]
    rated = await sql(
        url, "SELECT id::text FROM messages WHERE staff_rating = 'DOWN' AND staff_rating_comment = 'Wrong.'"
    )
    assert {id for (id,) in rated} == {plan.rated for plan in plans if plan.rated}
    long = [plan for plan in plans if plan.kind == "long"]
    for plan in long:
        assert (await server.data(SEARCH, word=plan.last_word))["messages"]["nodes"] == [{"id": plan.id}]
    await assert_each_run_was_counted_once(url)
    [counts] = await sql(url, _COUNTS)
    assert counts["files"] == sum(plan.kind == "file" for plan in plans)
    used = {"ratings": len(rated), "long messages": len(long), **counts}
    assert all(used.values()), used
    return used
