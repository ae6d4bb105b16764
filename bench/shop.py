"""The instructions and the tools of the real agent. Every server loads a copy, so it imports nothing of ours."""

import random
from collections.abc import Awaitable, Callable

RESULT = "The order has shipped."
_WORDS = random.Random(0)


def _prose(size: int) -> str:
    """Words of a large vocabulary, few of them frequent."""
    return " ".join(f"w{int(20_000 ** _WORDS.random()):04x}" for _ in range(size // 6)) + "."


def _tool(number: int) -> Callable[..., Awaitable[str]]:
    async def look_up(order: str, reason: str = "", limit: int = 10) -> str:
        return RESULT

    look_up.__name__, look_up.__doc__ = f"look_up_{number}", _prose(150)
    return look_up


INSTRUCTIONS = _prose(20_000)
TOOLS = {tool.__name__: tool for tool in map(_tool, range(50))}
# So that a configuration can name each as `shop:NAME`.
globals().update(TOOLS)
