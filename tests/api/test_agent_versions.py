from tests.support.world import create, mutate

VERSIONS = """query($id: ID!, $first: Int, $before: Int) {
  agent(id: $id) { versions(first: $first, before: $before) {
    version model instructions configuration createdAt subagents { id } knowledgeBases { id }
  } }
}"""
RESTORE = """mutation($id: ID!, $version: Int!) { restoreAgent(id: $id, version: $version) {
  agent { handle version model instructions configuration subagents { id } knowledgeBases { id } }
} }"""


async def test_versions_are_listed_and_restored(api, ada):
    async def new_agent(handle, **more):
        return await create(api, "createAgent", "agent", handle=handle, name=handle, model="echo", **more)

    async def versions(client=api, **page):
        return (await client.data(VERSIONS, id=id, **page))["agent"]["versions"]

    kept, lost = await new_agent("kept"), await new_agent("lost")
    base = await create(api, "createKnowledgeBase", "knowledgeBase", name="Lore")
    first = {"instructions": "One.", "configuration": {"temperature": 0}}
    id = await new_agent("old", subagentIds=[lost, kept], knowledgeBaseIds=[base], **first)
    second = {"model": "lab:scripted", "instructions": "Two.", "configuration": None}
    await mutate(api, "updateAgent", "agent { id }", id=id, handle="new", subagentIds=[], knowledgeBaseIds=[], **second)

    newer, older = await versions()
    assert newer.items() >= (second | {"version": 2}).items()
    assert older.items() >= (first | {"version": 1, "model": "echo"}).items()
    assert (older["subagents"], older["knowledgeBases"]) == ([{"id": lost}, {"id": kept}], [{"id": base}])
    assert newer["subagents"] == newer["knowledgeBases"] == []
    assert older["createdAt"] < newer["createdAt"]
    assert (await versions(first=1), await versions(before=2), await versions(before=1)) == ([newer], [older], [])
    assert await versions(ada) == []
    assert await api.error_code(VERSIONS, id=id, first=501) == "LIMIT_EXCEEDED"
    listed = (await api.data("{ agents { nodes { versions { version } } } }"))["agents"]["nodes"]
    assert [[each["version"] for each in agent["versions"]] for agent in listed] == [[1], [1], [1], [2, 1]]

    await api.data(
        "mutation($a: ID!, $b: ID!) { deleteAgent(id: $a) { deletedId } deleteKnowledgeBase(id: $b) { deletedId } }",
        a=lost,
        b=base,
    )
    restored = first | {
        "handle": "new",
        "version": 3,
        "model": "echo",
        "subagents": [{"id": kept}],
        "knowledgeBases": [],
    }
    for _ in range(2):
        assert (await api.data(RESTORE, id=id, version=1))["restoreAgent"]["agent"] == restored
    assert (await api.error(RESTORE, id=id, version=9))["message"] == "The agent has no version 9. Its newest is 3."
    assert await api.error_code(RESTORE, id=lost, version=1) == "NOT_FOUND"


async def test_a_restore_does_not_undo_a_save_that_it_has_not_seen(api):
    id = await create(api, "createAgent", "agent", handle="a", name="A", model="echo")
    for name in ("B", "C"):
        await mutate(api, "updateAgent", "agent { id }", id=id, name=name)
    restore = """mutation($id: ID!, $seen: Int) {
      restoreAgent(id: $id, version: 1, expectedVersion: $seen) { agent { name version } }
    }"""
    assert await api.error_code(restore, id=id, seen=2) == "CONFLICT"
    assert (await api.data(restore, id=id, seen=3))["restoreAgent"]["agent"] == {"name": "A", "version": 4}


async def test_a_version_that_the_configuration_no_longer_allows_is_not_restored(start_server, api):
    earlier = await start_server({"scripts": {"install": {"command": ["true"]}}}, worker=False)
    id = await create(earlier, "createAgent", "agent", handle="a", name="A", model="echo", setupScripts=["install"])
    await mutate(api, "updateAgent", "agent { id }", id=id, setupScripts=[])
    assert "'install' is no script" in (await api.error(RESTORE, id=id, version=1))["message"]
