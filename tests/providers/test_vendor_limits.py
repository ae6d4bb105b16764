"""What single vendors keep, refuse or report in their own way."""

import json

import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from gql_server.engine.providers.openai.request import usual_fields
from gql_server.testing.model import HttpError
from gql_server.testing.waiting import eventually
from tests.files.test_attachments import sizes_of_images
from tests.providers.streams import failure_of, part, said
from tests.providers.test_hosted import claude, claude_text
from tests.support import rules
from tests.support.conversation import Conversation, create_agent
from tests.support.files import picture, upload_file

# Whether a model is deprecated depends on the date.
pytestmark = pytest.mark.filterwarnings("ignore::pydantic_ai.exceptions.DeprecatedModelWarning")

SEEN = JSONResponse({"error": {"code": 401, "message": "Seen."}}, 401)


async def chat_with(server, model, **agent):
    return await Conversation.start(server, agentIds=[await create_agent(server, "it", model=model, **agent)])


@pytest.fixture
def at_groq(model, monkeypatch):
    """The scripted model stands in for Groq."""
    monkeypatch.setenv("GROQ_API_KEY", "key")
    monkeypatch.setenv("GROQ_BASE_URL", model.base_url)


async def test_openai_keeps_no_answer_summary_or_title(vendor, start_server):
    fake = await vendor("openai")
    fake.reply = SEEN
    server = await start_server({"runs": {"title_model": "openai:title", "summary_model": "openai:summary"}})
    await (await chat_with(server, "openai:answer")).ask("hi", "FAILED")
    chat = await Conversation.start(server)
    for text in ("hi", *["word " * 40_000] * 2):
        await chat.ask(text)
    await eventually(lambda: {body["model"] for body in fake.bodies} == {"answer", "summary", "title"})
    assert all(body["store"] is False for body in fake.bodies)
    assert usual_fields("https://eu.api.openai.com/v1") == {"store": False} and not usual_fields("http://127.0.0.1/v1")


async def test_openai_is_sent_no_reasoning_that_it_would_have_to_look_up(vendor):
    fake = await vendor("openai", "gpt-5")
    fake.reply = SEEN
    thought = part("REASONING", text="Hm.", provider_data={"provider_name": "openai", "id": "rs_1"})
    await failure_of(fake.stream("hi", said("ASSISTANT", thought, "Hello."), "more"))
    rules.check_openai_responses(fake.bodies[0])
    assert "reasoning.encrypted_content" in fake.bodies[0]["include"]


async def test_openrouter_uses_no_host_that_collects_data_unless_the_agent_allows_it(vendor):
    fake = await vendor("openrouter", "vendor/model")
    fake.reply = SEEN
    for routing in ({"sort": "price"}, {"data_collection": "allow"}):
        await failure_of(fake.stream("hi", settings={"extra_body": {"provider": routing}}))
    await failure_of(fake.stream("hi"))
    assert [body["provider"] for body in fake.bodies] == [
        {"data_collection": "deny", "sort": "price"},
        {"data_collection": "allow"},
        {"data_collection": "deny"},
    ]


async def test_a_wrong_google_key_is_a_failure_of_authentication(vendor):
    fake = await vendor("google")
    error = {"code": 400, "message": "API key not valid. Please pass a valid API key.", "status": "INVALID_ARGUMENT"}
    fake.reply = JSONResponse({"error": error | {"details": [{"reason": "API_KEY_INVALID"}]}}, 400)
    assert (await failure_of(fake.stream("hi"))).code == "PROVIDER_AUTH"


async def test_claude_may_answer_with_a_map_and_untyped_values(vendor, start_server):
    fake = await vendor("anthropic")
    properties = {"map": {"type": "object", "additionalProperties": {"type": "integer"}}, "any": {}}
    fake.reply = claude(claude_text(json.dumps(answer := {"map": {"a": 1}, "any": [1]})))
    server = await start_server()
    schema = {"type": "object", "properties": properties}
    run = await (await chat_with(server, "anthropic:claude-sonnet-4-5", outputSchema=schema)).ask("hi")
    assert (await server.data("query($id: ID!) { run(id: $id) { output } }", id=run["id"]))["run"]["output"] == answer
    assert "format" not in fake.bodies[0].get("output_config", {})


async def ask_about_images(chat, count):
    """Each is as wide as its number."""
    ids = [await upload_file(chat.client, f"{n}.png", picture((n, 1))) for n in range(1, count + 1)]
    await chat.ask("look", fileIds=ids[:-1])
    await chat.ask("and this", fileIds=ids[-1:])


async def test_groq_is_sent_the_newest_five_images(at_groq, server, model):
    await ask_about_images(await chat_with(server, "groq:meta-llama/llama-4-scout-17b-16e-instruct"), 6)
    _, last = model.requests
    rules.check_groq(last.body)
    assert [width for width, _ in sizes_of_images(last)] == [2, 3, 4, 5, 6]


async def test_mistral_is_sent_eight_images(vendor, start_server):
    fake = await vendor("mistral", "mistral-medium-latest")
    choice = {"index": 0, "delta": {"role": "assistant", "content": "ok"}, "finish_reason": "stop"}
    fake.reply = [{"id": "c", "model": "m", "created": 1, "choices": [choice]}]
    await ask_about_images(await chat_with(await start_server(), "mistral:mistral-medium-latest"), 9)
    rules.check_mistral(fake.bodies[-1])
    assert json.dumps(fake.bodies[-1]).count("data:image/") == 8


@pytest.mark.parametrize(
    ("refusal", "widths"),
    [
        (HttpError(400, "At most 2 image(s) may be provided in one request."), [2, 3]),
        (HttpError(404, "No endpoints found that support image input"), []),
    ],
)
async def test_a_refusal_of_images_leaves_those_that_are_taken(chat, model, refusal, widths):
    model.script = lambda request: [refusal] if len(sizes_of_images(request)) > len(widths) else ["ok"]
    await ask_about_images(chat, 3)
    assert [width for width, _ in sizes_of_images(model.requests[-1])] == widths


def failed_call(generation):
    error = {"message": "missing properties: 'id'", "type": "invalid_request_error", "code": "tool_use_failed"}
    return [
        "Let me see.",
        f"event: error\ndata: {json.dumps({'error': error | {'failed_generation': generation}})}\n\n".encode(),
    ]


@pytest.mark.parametrize("name", ["groq:llama-3.3-70b-versatile", "lab:llama"])
async def test_a_model_whose_call_groq_refuses_is_corrected(at_groq, server, model, name):
    chat = await chat_with(server, name)
    refusals = [failed_call(text) for text in ('{"name": "find", "arguments": {}}', "<function=find>", "")]
    for refusal in (*refusals, [HttpError(400, "missing properties: 'id'", code="tool_use_failed")]):
        model.reply(*refusal)
        model.reply("Found.")
        assert (await chat.ask("hi"))["attempt"] == 1 and (await chat.contents())[-1] == "Found."
        assert "missing properties: 'id'" in model.requests[-1].turns[-1][1]

    model.requests.clear()
    model.script = lambda request: refusals[0]
    assert (await chat.ask("hi", "FAILED"))["error"]["code"] == "PROVIDER_REJECTED"
    assert len(model.requests) == 3


@pytest.mark.parametrize(
    ("listed", "warned"),
    [
        ([{"id": "qwen3:latest"}, {"id": "gemma"}], True),
        ([{"id": "qwen3.gguf", "owned_by": "llamacpp"}], False),
        (None, False),
    ],
)
async def test_a_model_that_its_server_does_not_list_is_named(start_server, serve, listed, warned):
    url = await serve(Starlette(routes=[Route("/v1/models", lambda _: JSONResponse({"data": listed}))]))
    server = await start_server({"providers": {"own": {"kind": "openai", "base_url": f"{url}/v1"}}})
    id = await create_agent(server, "it", model="own:qwen3", fallbackModels=["own:gemna"])
    warnings = (await server.data("query($id: ID!) { agent(id: $id) { warnings } }", id=id))["agent"]["warnings"]
    expected = "fallbackModels: The server of 'own' does not list 'gemna'. The nearest that it lists is 'gemma'."
    assert warnings == [expected] * warned


async def test_apply_names_a_model_that_its_server_does_not_list(cli, database_url, serve, tmp_path):
    url = await serve(Starlette(routes=[Route("/v1/models", lambda _: JSONResponse({"data": [{"id": "gemma"}]}))]))
    (tmp_path / "gql-server.toml").write_text(f'[providers.own]\nkind = "openai"\nbase_url = "{url}/v1"\n')
    (tmp_path / "agents.toml").write_text('[agents.it]\nname = "It"\nmodel = "own:gemna"\n')
    result = await cli("apply", "agents.toml", "--database-url", database_url)
    assert result.returncode == 0 and "warning: The server of 'own' does not list 'gemna'." in result.stderr
