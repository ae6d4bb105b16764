"""The query with which the console and the client package open a chat."""

from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import graphql

from bench import servers
from bench.data import USERS, create_store
from bench.lab import BASELINE, PRODUCT, Lab, Server
from bench.meter import in_turns
from bench.report import Report, expect
from bench.rows.pages import PAGE_SIZE, warm_up_callers

OPERATIONS = Path(__file__).parents[2] / "web/clients/helper/src/operations.graphql"


async def _chat_query(lab: Lab, server: Server, key: str) -> str:
    """Gives the operation `Chat`, without the fields that this server lacks."""
    introspection = await lab.http(server, key).post("/graphql", {"query": graphql.get_introspection_query()})
    types = graphql.TypeInfo(graphql.build_client_schema(introspection["data"]))

    class Cutter(graphql.Visitor):
        def enter_field(self, *_: Any) -> Any:
            return None if types.get_field_def() else graphql.REMOVE

    chat = graphql.separate_operations(graphql.parse(OPERATIONS.read_text()))["Chat"]
    return graphql.print_ast(
        graphql.separate_operations(graphql.visit(chat, graphql.TypeInfoVisitor(types, Cutter())))["Chat"]
    )


async def console_transcript(lab: Lab) -> AsyncIterator[Report]:
    store, users = await create_store(lab), lab.size(USERS, 20)
    async with store.loading():
        await store.add_sessions(users, 80, users=users)
        await store.add_turns()
    contenders = await servers.versions(lab, store)
    query = await _chat_query(lab, contenders[-1], store.admin_key)
    callers = [(user.key, {"id": session}) for session, user in store.owners.items()]
    stretches, answers = {}, {}
    for server in contenders:
        stretches[server.name], answers[server.name] = await warm_up_callers(
            lab, server, query, callers, 16, lab.size(1, 0.3)
        )
        expect(answers[server.name], answers[PRODUCT], f"the chats of {server.name}")
    messages = answers[PRODUCT][0]["session"]["messages"]["nodes"]
    expect(sum(bool(message["run"] and message["parts"]) for message in messages), PAGE_SIZE, "messages with a run")
    for _ in range(lab.repeats):
        report = Report(f"The console's query for a chat, {users} users on 16 connections")
        samples = await in_turns(stretches, lab.size(4, 3))
        for name, sample in samples.items():
            report.add(name, sample)
        if BASELINE in samples:
            report.faster(samples[PRODUCT], BASELINE, samples[BASELINE], 1.5)
        yield report
