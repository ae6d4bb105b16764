"""Files in a user's message on each route, and the sources of a reply."""

import base64

import pytest

from gql_server.testing.model import ToolCall
from tests.chat_protocols.stored import sessions
from tests.chat_protocols.test_ai_sdk import say, shows
from tests.support.conversation import create_agent
from tests.support.world import create

pytestmark = pytest.mark.timeout(300)

NOTE = base64.b64encode(b"The parcel is late.").decode()
NOTE_URL = f"data:text/plain;base64,{NOTE}"


def saw_the_note(model):
    return "The parcel is late." in model.requests[-1].turns[-1][1]


async def test_files_and_sources_in_use_chat(server, start_driver, model):
    base = await create(server, "createKnowledgeBase", "knowledgeBase", name="Help")
    await create(
        server, "createDocument", "document", knowledgeBaseId=base, title="Refunds", text="Refunds take a week."
    )
    await create_agent(server, "help", knowledgeBaseIds=[base])
    driver, api = await start_driver("ai-sdk"), f"{server.url}/chat/help"
    await driver.call("open", api, "c")
    model.reply(ToolCall("search_knowledge", {"query": "refunds"}))
    model.reply("A week [1].")
    await say(
        driver, "Refund?", files=[{"type": "file", "mediaType": "text/plain", "filename": "a.txt", "url": NOTE_URL}]
    )
    await driver.until(lambda: driver.view["status"] == "ready" and len(driver.view["messages"]) == 2)
    assert "The parcel is late." in model.requests[0].turns[-1][1]
    source = driver.view["messages"][-1]["parts"][-1]
    assert (source["type"], source["sourceId"], source["title"]) == ("source-document", "1", "Refunds")

    question, reply = await driver.call("open", api, "c")
    [file] = [part for part in question["parts"] if part["type"] == "file"]
    assert (file["filename"], (await server.http.get(file["url"])).text) == ("a.txt", "The parcel is late.")
    assert reply["parts"][-1] == source
    model.reply("Still late.")
    await say(driver, "And now?", files=[file], messageId=question["id"])
    await shows(driver, "Still late.")
    assert saw_the_note(model)

    model.reply("No file.")
    await say(driver, "And now?", messageId=question["id"])
    await shows(driver, "No file.")
    assert not saw_the_note(model)


async def test_files_in_agui_and_openai_messages(server, model):
    async def agui(source):
        messages = [{"id": "m", "role": "user", "content": [{"type": "document", "source": source}]}]
        return await server.http.post(
            "/agui/default", json={"threadId": str(source)[:99], "runId": "r", "messages": messages}
        )

    async def openai(*parts):
        body = {"model": "default", "messages": [{"role": "user", "content": list(parts)}]}
        return await server.http.post("/v1/chat/completions", json=body)

    assert "RUN_FINISHED" in (await agui({"type": "data", "mimeType": "text/plain", "value": NOTE})).text
    assert saw_the_note(model)
    uploaded = (await server.http.post("/files", files={"file": ("a.txt", b"The parcel is late.")})).json()["id"]
    for file in ({"file_data": NOTE_URL, "filename": "a.txt"}, {"file_id": uploaded}):
        assert (await openai({"type": "file", "file": file})).status_code == 200
        assert saw_the_note(model)

    assert "fetches no URLs" in (await agui({"type": "url", "value": f"{model.base_url}/a.txt"})).json()["message"]
    broken = await openai({"type": "image_url", "image_url": {"url": "data:image/png;base64,???"}})
    assert "not valid base64" in broken.json()["error"]["message"]
    assert (len(model.requests), len(await sessions(server))) == (3, 3)
