"""What a model charges: by the configuration, or else by the table that comes with genai-prices."""

import asyncio
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

from gql_server.base.config import HOSTED_PROVIDERS, Config, OpenAIProvider, Price
from gql_server.base.late_imports import IMPORT_LOCK
from gql_server.storage.db.database import Reader

# What vendors that count cache writes charge for them, as multiples of the price of input.
_CACHE_WRITE, _CACHE_WRITE_1H = 1.25, 2.0
_FREE = Price(input=0, output=0)


class TokenCounts(NamedTuple):
    """The counts of the cache are parts of `input`, and `cache_write_1h` is a part of `cache_write`."""

    input: int = 0
    output: int = 0
    cached_input: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0


# Gives US dollars.
Tariff = Callable[[TokenCounts], float]


async def tariff_of(config: Config, model: str) -> Tariff | None:
    """How to work out the cost of a call to this model. None if its price is not known."""
    if price := config.prices.get(model):
        return partial(_by_configuration, price)
    provider, _, name = model.partition(":")
    section = config.providers.get(provider)
    if provider == "echo" and section is None:
        return partial(_by_configuration, _FREE)
    # In a thread, because the table is slow to import. A vendor's URL is https, so a local server is spared that.
    if isinstance(section, OpenAIProvider) and section.base_url.startswith("https:"):
        return await asyncio.to_thread(_from_table, name, None, section.base_url)
    if provider in HOSTED_PROVIDERS and (section is None or section.kind == "hosted"):
        return await asyncio.to_thread(_from_table, name, provider, None)
    return None


def _by_configuration(price: Price, tokens: TokenCounts) -> float:
    def stated_or(stated: float | None, times_input: float) -> float:
        return price.input * times_input if stated is None else stated

    total = (
        (tokens.input - tokens.cached_input - tokens.cache_write) * price.input
        + tokens.cached_input * stated_or(price.cached_input, 1)
        + (tokens.cache_write - tokens.cache_write_1h) * stated_or(price.cache_write, _CACHE_WRITE)
        + tokens.cache_write_1h * stated_or(price.cache_write_1h, _CACHE_WRITE_1H)
        + tokens.output * price.output
    )
    return round(total / 1e6, 12)


@lru_cache(1024)
def _from_table(name: str, provider_id: str | None, url: str | None) -> Tariff | None:
    with IMPORT_LOCK:
        from genai_prices import Usage, calc_price

    def tariff(tokens: TokenCounts) -> float:
        usage = Usage(
            input_tokens=tokens.input,
            output_tokens=tokens.output,
            cache_read_tokens=tokens.cached_input,
            cache_write_tokens=tokens.cache_write,
            cache_write_1h_tokens=tokens.cache_write_1h,
        )
        found = (
            calc_price(usage, name, provider_api_url=url) if url else calc_price(usage, name, provider_id=provider_id)
        )
        return float(found.total_price)

    try:
        # The table also lists models for which it has no price.
        return tariff if tariff(TokenCounts(1_000, 1_000)) or name.endswith(":free") else None
    except LookupError:
        return None


async def unpriced_models(db: Reader, config: Config, tenant: str) -> list[str]:
    """Of those that may be called for this tenant."""
    sql = "SELECT DISTINCT unnest(model || fallback_models) FROM agents WHERE tenant_id = $1 AND NOT deleted"
    models = {model for (model,) in await db.fetch(sql, tenant)} | {config.runs.summary_model, config.runs.title_model}
    return [model for model in sorted(filter(None, models)) if await tariff_of(config, model) is None]
