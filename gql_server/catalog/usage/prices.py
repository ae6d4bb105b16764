"""What a model charges: by the configuration, or else by the table that comes with genai-prices."""

import asyncio
from collections.abc import Callable
from functools import lru_cache, partial

from gql_server.base.config import HOSTED_PROVIDERS, Config, OpenAIProvider, Price
from gql_server.storage.db.database import Reader

# US dollars for so many input tokens, output tokens, and input tokens that came from the cache.
Tariff = Callable[[int, int, int], float]


async def tariff_of(config: Config, model: str) -> Tariff | None:
    """None if the price is not known."""
    if price := config.prices.get(model):
        return partial(_by_configuration, price)
    provider, _, name = model.partition(":")
    section = config.providers.get(provider)
    # In a thread, because the table is slow to import. A vendor's URL is https, so a local server is spared that.
    if isinstance(section, OpenAIProvider) and section.base_url.startswith("https:"):
        return await asyncio.to_thread(_from_table, name, None, section.base_url)
    if provider in HOSTED_PROVIDERS and (section is None or section.kind == "hosted"):
        return await asyncio.to_thread(_from_table, name, provider, None)
    return None


def _by_configuration(price: Price, read: int, written: int, cached: int) -> float:
    cached_price = price.input if price.cached_input is None else price.cached_input
    return round(((read - cached) * price.input + cached * cached_price + written * price.output) / 1e6, 12)


@lru_cache(1024)
def _from_table(name: str, provider_id: str | None, url: str | None) -> Tariff | None:
    from genai_prices import Usage, calc_price

    def tariff(read: int, written: int, cached: int) -> float:
        usage = Usage(input_tokens=read, output_tokens=written, cache_read_tokens=cached)
        found = (
            calc_price(usage, name, provider_api_url=url) if url else calc_price(usage, name, provider_id=provider_id)
        )
        return float(found.total_price)

    try:
        # The table also lists models for which it has no price.
        return tariff if tariff(1_000, 1_000, 0) or name.endswith(":free") else None
    except LookupError:
        return None


async def unpriced_models(db: Reader, config: Config, tenant: str) -> list[str]:
    """Of those that may be called for this tenant."""
    sql = "SELECT DISTINCT unnest(model || fallback_models) FROM agents WHERE tenant_id = $1 AND NOT deleted"
    models = {model for (model,) in await db.fetch(sql, tenant)} | {config.runs.summary_model, config.runs.title_model}
    return [model for model in sorted(filter(None, models)) if await tariff_of(config, model) is None]
