"""How each kind of server tells a model's window."""

import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from tests.providers.streams import failure_of, request
from tests.support.llama import ollama_server


@pytest.mark.parametrize(
    ("answers", "tokens"),
    [
        ({"v1/models": {"data": [{"id": "other", "max_model_len": 1}, {"id": "m", "max_model_len": 9000}]}}, 9000),
        ({"v1/models": {"data": [{"id": "m"}]}, "props": {"default_generation_settings": {"n_ctx": 2048}}}, 2048),
        ({"api/ps": {"models": [{"name": "m:latest", "context_length": 32768}]}}, 32768),
        ({"api/ps": {"models": []}}, 4096),
        ({"api/v0/models": {"data": [{"id": "m", "max_context_length": 99999, "loaded_context_length": 4000}]}}, 4000),
        ({"v1/models": [], "props": "no", "api/ps": {"models": 7}}, None),
    ],
)
async def test_the_server_is_asked_once(load, serve, answers, tokens):
    asked = []

    async def answer(http):
        asked.append(path := http.path_params["path"])
        return JSONResponse(answers.get(path), 200 if path in answers else 404)

    url = await serve(Starlette(routes=[Route("/{path:path}", answer, methods=["GET", "POST"])]))
    lab = await load({"kind": "openai", "base_url": f"{url}/v1"})
    assert await lab.context_window("m") == tokens, asked
    asked.clear()
    assert await lab.context_window("m") == tokens, asked
    assert not asked


async def test_a_server_that_is_away_states_nothing(load, refusing_port):
    lab = await load({"kind": "openai", "base_url": f"http://127.0.0.1:{refusing_port}/v1"})
    assert await lab.context_window("m") is None


@pytest.mark.timeout(900)
async def test_ollama_states_its_window_and_is_sent_nothing_that_it_would_cut(load, tmp_path):
    async with ollama_server(tmp_path) as base_url:
        local = await load({"kind": "openai", "base_url": base_url})
        assert await local.context_window("smollm2") == 4096
        failure = await failure_of(local.stream(request("word " * 6000, model="smollm2")))
        assert failure.code == "CONTEXT_OVERFLOW" and "OLLAMA_CONTEXT_LENGTH" in failure.message
