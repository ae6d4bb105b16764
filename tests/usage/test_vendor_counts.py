"""Each vendor's way of stating usage, as its docs or SDK give it, is read into the same counts."""

import pytest
from acp import schema

from gql_server.engine.providers.acp.provider import _usage_in
from gql_server.engine.providers.interface import Usage
from gql_server.engine.providers.openai.stream import StreamReader

PLAIN = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
REASONED = PLAIN | {"total_tokens": 1010, "completion_tokens_details": {"reasoning_tokens": 900}}
CHUNKS = {
    "xAI": ({"usage": REASONED | {"cost_in_usd_ticks": 25_000_000}}, Usage(100, 910, cost=0.0025)),
    "OpenAI": ({"usage": REASONED | {"completion_tokens": 910}}, Usage(100, 910)),
    "Gemini": ({"usage": PLAIN | {"total_tokens": 1010}}, Usage(100, 910)),
    "Groq": ({"x_groq": {"usage": PLAIN}}, Usage(100, 10)),
    "DeepSeek": ({"usage": PLAIN | {"prompt_cache_hit_tokens": 64}}, Usage(100, 10, 64)),
    "LiteLLM": ({"usage": PLAIN | {"cache_creation_input_tokens": 30}}, Usage(100, 10, 0, 30)),
    "OpenRouter": (
        {"usage": PLAIN | {"cost": 0.5, "prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30}}},
        Usage(100, 10, 60, 30, cost=0.5),
    ),
    "OpenRouter with one's own key": (
        {"usage": PLAIN | {"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 5}}},
        Usage(100, 10, cost=5.25),
    ),
    "Perplexity": ({"usage": PLAIN | {"cost": {"total_cost": 0.5}}}, Usage(100, 10, cost=0.5)),
    "no total": ({"usage": {"prompt_tokens": 100, "completion_tokens": 10}}, Usage(100, 10)),
}


@pytest.mark.parametrize("vendor", CHUNKS)
def test_chat_completions(vendor):
    chunk, expected = CHUNKS[vendor]
    reader = StreamReader("lab:model")
    assert list(reader.read(chunk)) == []
    assert reader.usage == expected


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        (
            {"input_tokens": 12, "cached_read_tokens": 400_000, "cached_write_tokens": 30_000, "total_tokens": 430_312},
            Usage(430_012, 300, 400_000, 30_000),
        ),
        ({"input_tokens": 900, "cached_read_tokens": 800, "total_tokens": 1_200}, Usage(900, 300, 800)),
        ({"input_tokens": 900, "thought_tokens": 50, "total_tokens": 1_250}, Usage(900, 350)),
    ],
    ids=["cache beside the input", "cache within the input", "thoughts beside the output"],
)
def test_acp_agents(counts, expected):
    usage = schema.Usage(output_tokens=300, **counts)
    assert _usage_in(schema.PromptResponse(stop_reason="end_turn", usage=usage)) == expected
