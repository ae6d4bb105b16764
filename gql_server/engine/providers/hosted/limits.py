"""What the hosted vendors do not take."""

from gql_server.base.late_imports import IMPORT_LOCK
from gql_server.base.values import Json

MOST_IMAGES = {"groq": 5, "mistral": 8}

_PENALTIES = {"presence_penalty", "frequency_penalty"}
_SAMPLING = {"temperature", "top_p", "top_k"}
_NEVER_SENT = {
    "openai": {"top_k", "seed", "stop_sequences", *_PENALTIES},
    # Since its version of 2026-10-21, the Messages API rejects sampling settings for every model.
    "anthropic": {"seed", *_SAMPLING, *_PENALTIES},
    "google": {"parallel_tool_calls", "extra_body", *_PENALTIES},
    "groq": {"top_k"},
    "mistral": {"top_k", "extra_body"},
    "deepseek": {"top_k"},
    "openrouter": {"top_k"},
}


def dropped_settings(provider: str, model: str, settings: dict[str, Json]) -> set[str]:
    """Names the settings that pydantic-ai does not send. The first call imports it, which takes about a second."""
    dropped = set(_NEVER_SENT[provider])
    if _SAMPLING & settings.keys() and provider == "openai":
        dropped |= _dropped_by_gpt(model, settings)
    return dropped & settings.keys()


def _dropped_by_gpt(model: str, settings: dict[str, Json]) -> set[str]:
    with IMPORT_LOCK:
        from pydantic_ai.profiles.openai import openai_model_profile

    profile = openai_model_profile(model)
    if not profile.get("openai_supports_reasoning"):
        return set()
    is_off = (
        settings["thinking"] == "none" if "thinking" in settings else not profile.get("thinking_enabled_by_default")
    )
    return set() if is_off and profile.get("openai_supports_reasoning_effort_none") else _SAMPLING
