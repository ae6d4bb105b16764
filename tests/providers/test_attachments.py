"""Images and PDFs, in each provider's own form."""

import json

import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from gql_server.engine.providers.interface import NativeFile
from tests.providers.agents import functions
from tests.providers.streams import collect, failure_of, request, said, text_of

pytestmark = pytest.mark.filterwarnings("ignore::pydantic_ai.exceptions.DeprecatedModelWarning")

IMAGE, PDF = "aW1hZ2Uh", "cGRmISEh"


def with_files(text):
    place = "tenant", "message", 0, "part"
    image = NativeFile(*place, name="a.png", media_type="image/png", content=b"image!", text=" [an image]")
    pdf = NativeFile(*place, name="b.pdf", media_type="application/pdf", content=b"pdf!!!", text=" [its text]")
    return said("USER", text, image, pdf)


@pytest.mark.parametrize(
    ("name", "model"), [("anthropic", "claude-opus-4-7"), ("openai", "gpt-4.1"), ("google", "gemini-2.5-flash")]
)
async def test_hosted_models_get_the_bytes(vendor, name, model):
    fake = await vendor(name, model)
    fake.reply = JSONResponse({"error": {"code": 429, "message": "Seen."}}, 429)
    assert await fake.provider.file_kinds(model) == {"image", "pdf"}
    await failure_of(fake.stream(with_files("look")))
    sent = json.dumps(fake.bodies[0])
    assert IMAGE in sent and PDF in sent and "its text" not in sent


async def test_an_agui_agent_gets_content_parts(load, serve):
    bodies = []

    async def answer(http):
        bodies.append(await http.json())
        return JSONResponse({}, 429)

    url = await serve(Starlette(routes=[Route("/", answer, methods=["POST"])]))
    await failure_of((await load({"kind": "agui", "url": url})).stream(request(with_files("look"))))
    text, image, pdf = bodies[0]["messages"][0]["content"]
    assert (text["text"], image["type"], image["source"]["value"]) == ("look", "image", IMAGE)
    assert (pdf["type"], pdf["source"]["mimeType"], pdf["source"]["value"]) == ("document", "application/pdf", PDF)


async def test_an_acp_agent_that_takes_no_images_gets_words(load, coder):
    about = json.loads(text_of(await collect((await load(coder)).stream(request(with_files("describe"))))))
    assert about["prompt"] == ["describe [an image] [its text]"]


async def test_a_python_function_gets_the_text_and_the_files(load):
    agent = await load({"kind": "python", "target": f"{functions.__name__}:list_files"})
    answer = text_of(await collect(agent.stream(request(with_files("look")))))
    assert answer == "look [an image] [its text]: a.png image/png 6, b.pdf application/pdf 6"
