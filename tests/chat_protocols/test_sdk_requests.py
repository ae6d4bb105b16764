"""What SDKs send beyond plain text: schemas, images, data parts and too much."""

import base64

import openai
import pytest
from pydantic import BaseModel

from gql_server.testing.model import ToolCall
from tests.chat_protocols.stored import only_session
from tests.chat_protocols.test_openai import LOCATE, assistant, reply, user
from tests.chat_protocols.test_rights import AGUI, AI_SDK, OPENAI
from tests.clients.users import token
from tests.support.conversation import create_agent

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
IMAGE = user([{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}"}}])
STARS = {"type": "object", "properties": {"stars": {"type": "integer"}}, "required": ["stars"]}


class Review(BaseModel):
    stars: int


class Other(BaseModel):
    colour: str


@pytest.fixture
async def shop(start_shop):
    server = await start_shop(auth={})
    await create_agent(server.admin, "critic", outputSchema=STARS, tools=["find_order"])
    return server


@pytest.fixture
async def client(shop):
    async with openai.AsyncOpenAI(base_url=f"{shop.url}/v1", api_key=token()) as client:
        yield client


def shows_an_image(request):
    return "data:image/" in str(request.body)


async def test_an_agent_with_a_schema_answers_with_the_json_alone(shop, client, model):
    def script():
        model.reply("Looking.", ToolCall("find_order"))
        model.reply("Five, I think.")
        model.reply('```json\n{"stars": 5}\n```')

    script()
    messages, asking = [user("Rate it")], {"model": "critic", "response_format": Review}
    answer = (await client.chat.completions.parse(messages=messages, **asking)).choices[0].message
    assert answer.parsed == Review(stars=5)
    script()
    messages += [assistant(answer.content), user("Again")]
    async with client.chat.completions.stream(messages=messages, **asking) as stream:
        assert (await stream.get_final_completion()).choices[0].message.content == '{"stars":5}'

    for handle, schema, cause in [("critic", Other, "other properties"), ("clerk", Review, "no outputSchema")]:
        with pytest.raises(openai.BadRequestError, match=cause):
            await client.chat.completions.parse(model=handle, messages=messages, response_format=schema)
    await only_session(shop.admin)


@pytest.mark.slow
async def test_langchain_gets_structured_output(shop, model):
    from langchain_openai import ChatOpenAI

    model.reply('{"stars": 4}')
    critic = ChatOpenAI(model="critic", base_url=f"{shop.url}/v1", api_key=token())
    async with critic.root_async_client:
        assert await critic.with_structured_output(Review).ainvoke("Rate it") == Review(stars=4)


async def test_an_image_follows_a_tools_result(shop, client, model):
    tools = [{"type": "function", "function": LOCATE["function"] | {"description": None}}]
    model.reply(ToolCall("locate"))
    model.reply("A map of Oslo.")
    messages = [user("Where?")]
    asked = (await client.chat.completions.create(model="clerk", messages=messages, tools=tools)).choices[0].message
    messages += [asked, {"role": "tool", "tool_call_id": asked.tool_calls[0].id, "content": "See the map"}, IMAGE]
    assert await reply(client, *messages, tools=tools) == "A map of Oslo."
    [_, second] = model.requests
    assert ("tool", "See the map") in second.turns and shows_an_image(second)
    assert await reply(client, *messages, assistant("A map of Oslo."), user("Thanks")) == "Reply to: Thanks"
    await only_session(shop.admin)


async def test_a_new_system_prompt_follows_an_image(shop, client, model):
    admin = client.with_options(api_key=token("root", role="admin"))
    history = [{"role": "system", "content": "It is noon."}, IMAGE, assistant("Red."), user("Sure?")]
    assert await reply(admin, *history) == "Reply to: Sure?"
    assert shows_an_image(model.requests[-1])


async def test_what_is_too_large_is_not_to_be_sent_again(start_shop):
    server = await start_shop(limits={"file_bytes": 10})
    for protocol in (AI_SDK, AGUI, OPENAI):
        status, message = await protocol.refusal(server, "x" * (2**20 + 1))
        assert (status, "limits.message_bytes" in message) == (413, True)
    file = {"type": "file", "file": {"file_data": "data:text/plain;base64," + base64.b64encode(b"x" * 11).decode()}}
    response = await server.http.post("/v1/chat/completions", json={"model": "clerk", "messages": [user([file])]})
    assert response.status_code == 413


async def test_data_parts_are_kept_and_not_shown_to_the_model(shop, model):
    ada = shop.client(token())
    parts = [{"type": "text", "text": "Hi"}, {"type": "data-page", "id": "p", "data": {"text": 7}}]
    sent = await ada.http.post(
        "/chat/clerk", json={"id": "c", "messages": [{"id": "1", "role": "user", "parts": parts}]}
    )
    assert (sent.status_code, model.requests[-1].turns[-1]) == (200, ("user", "Hi"))
    assert (await ada.http.get("/chat/clerk/c")).json()[0]["parts"][1:] == parts[1:]
