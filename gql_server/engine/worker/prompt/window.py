"""How many bytes of prompt a model takes. What is learnt about that belongs to one session."""

from dataclasses import asdict, dataclass, replace

from gql_server.base.config import Config
from gql_server.base.token_estimates import CAUTIOUS_BYTES_PER_TOKEN
from gql_server.base.values import Json
from gql_server.engine.providers.interface import Provider

# A count that gives a ratio outside this range is no count of the whole prompt.
_PLAUSIBLE = (0.5, 8.0)
_MOST_BYTES_PER_TOKEN = 5.0
# The next prompt may be denser than the last.
_CAUTION = 0.9
# Smaller corrections are passed over, since each one may change how the prompt begins.
_WORTH_CORRECTING = 0.1
_USUAL_REPLY_TOKENS = 16_000


@dataclass(frozen=True, slots=True)
class ContextWindow:
    # What the window has left for a prompt, beside the reply.
    prompt_tokens: int
    bytes_per_token: float = CAUTIOUS_BYTES_PER_TOKEN
    # Set once a longer prompt was refused and one within this limit was then taken.
    byte_limit: int | None = None

    @property
    def prompt_bytes(self) -> int:
        estimate = int(self.prompt_tokens * self.bytes_per_token)
        return min(estimate, self.byte_limit or estimate)

    def corrected(self, sent_bytes: int, reported_tokens: int) -> "ContextWindow":
        """Learns the bytes per token from a prompt. A short one is ignored, being mostly the provider's framing."""
        if sent_bytes < self.prompt_bytes / 8 or reported_tokens <= 0:
            return self
        seen = sent_bytes / reported_tokens
        ratio = round(min(seen * _CAUTION, _MOST_BYTES_PER_TOKEN), 2)
        if _PLAUSIBLE[0] <= seen <= _PLAUSIBLE[1] and abs(ratio / self.bytes_per_token - 1) > _WORTH_CORRECTING:
            return replace(self, bytes_per_token=ratio)
        return self

    def as_json(self) -> Json:
        return asdict(self)


async def window_of(
    config: Config, provider: Provider, model: str, max_tokens: int | None = None, learnt: Json = None
) -> ContextWindow:
    """Finds a model's window. `learnt` is an earlier one's JSON, which counts while the stated size is the same."""
    provider_name, _, name = model.partition(":")
    section = config.providers.get(provider_name)
    if not (tokens := section and section.context_tokens):
        tokens = await provider.context_window(name) or config.runs.context_tokens
        if "context_tokens" in config.runs.model_fields_set:
            tokens = min(tokens, config.runs.context_tokens)
    prompt_tokens = tokens - min(max_tokens or min(tokens // 8, _USUAL_REPLY_TOKENS), tokens // 2)
    if learnt and learnt["prompt_tokens"] == prompt_tokens:
        return ContextWindow(prompt_tokens, learnt["bytes_per_token"], learnt["byte_limit"])
    return ContextWindow(prompt_tokens)
