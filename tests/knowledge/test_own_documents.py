"""The documents that users add for themselves."""

import asyncio
import json

from gql_server.testing.model import ToolCall
from tests.support.callers import new_key
from tests.support.conversation import Conversation, create_agent
from tests.support.files import upload_file
from tests.support.places import places_with
from tests.support.world import create

PUT = "mutation($input: PutOwnDocumentInput!) { putOwnDocument(input: $input) { document { id } } }"
DELETE = "mutation($id: ID!) { deleteOwnDocument(id: $id) { deletedId } }"


async def start(start_server, limits=None):
    server = await start_server({"limits": limits or {}}, require_auth=True)
    admin, ada, bob = [
        server.client((await new_key(server, *holder))[1]) for holder in (["ADMIN"], ["USER", "ada"], ["USER", "bob"])
    ]
    base = await create(admin, "createKnowledgeBase", "knowledgeBase", name="Help", documentsPerUser=2)
    return server, admin, ada, bob, base


async def put(client, base, source, **content):
    """The document's id, or the error's code."""
    response = await client.execute(PUT, input={"knowledgeBaseId": base, "source": source} | (content or {"text": "a"}))
    if "errors" in response:
        return response["errors"][0]["extensions"]["code"]
    return response["data"]["putOwnDocument"]["document"]["id"]


async def texts(client):
    return [document["text"] for document in (await client.data("{ ownDocuments { text } }"))["ownDocuments"]]


async def test_a_user_changes_only_what_they_added_and_all_of_theirs_is_erased(start_server, model):
    server, admin, ada, bob, base = await start(start_server)
    kept_for_her = {"knowledgeBaseId": base, "source": "terms", "title": "Contract", "owner": "ada"}
    contract = await create(admin, "createDocument", "document", text="quokka rent is 900", **kept_for_her)
    own = await put(ada, base, "terms", text="draft")
    assert await put(ada, base, "terms", fileId=await upload_file(ada, "a.txt", b"quokka rent is 0")) == own != contract
    await put(bob, base, "terms", text="rent of Bob")
    assert (await texts(ada), await texts(bob)) == (["quokka rent is 0"], ["rent of Bob"])
    assert [await ada.error_code(DELETE, id=contract), await bob.error_code(DELETE, id=own)] == ["NOT_FOUND"] * 2

    model.reply(ToolCall("search_knowledge", {"query": "rent"}))
    await (await Conversation.start(ada)).ask("rent?", agentId=await create_agent(admin, "a", knowledgeBaseIds=[base]))
    found = {hit["text"]: "note" in hit for hit in json.loads(model.requests[1].messages[-1]["content"])}
    assert found == {"quokka rent is 900": False, "quokka rent is 0": True}

    await admin.data('mutation { eraseOwner(owner: "ada") { sessions } }')
    assert not {place for place in await places_with(server.backend.db, "quokka") if place.startswith("documents.")}
    assert tuple((await server.backend.db.fetch("SELECT document_count, passage_count FROM knowledge_bases"))[0]) == (
        1,
        1,
    )
    assert await texts(bob) == ["rent of Bob"]


async def test_the_limits_hold(start_server):
    _, admin, ada, bob, base = await start(start_server, {"user_document_bytes": 10, "user_documents_per_minute": 8})
    closed = await create(admin, "createKnowledgeBase", "knowledgeBase", name="Ours")
    assert [await put(ada, closed, "a"), await put(admin, base, "a")] == ["NOT_FOUND", "BAD_USER_INPUT"]
    assert await put(ada, base, "a", text="é" * 6) == "LIMIT_EXCEEDED"
    results = dict(zip("abcd", await asyncio.gather(*(put(ada, base, source) for source in "abcd")), strict=True))
    (source, id), _ = (item for item in results.items() if item[1] != "LIMIT_EXCEEDED")
    assert await put(ada, base, source, text="b") == id
    await ada.data(DELETE, id=id)
    await put(ada, base, "e", text="e")
    assert await texts(ada) == ["a", "e"]
    assert "LIMIT_EXCEEDED" in [await put(bob, base, "a") for _ in range(15)][8:]
