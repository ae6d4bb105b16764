"""The built-in provider, which needs no model: it says the last user message back."""

import re
from collections.abc import AsyncGenerator

from gql_server.engine.providers.history import last_user_text
from gql_server.engine.providers.interface import Provider, ProviderEvent, Request, Text, Usage

_WORD = re.compile(r"\S+\s*|\s+")
# Past this many words the rest goes in one piece, so that a huge message cannot hold the event loop.
_STREAMED_WORDS = 1_000


class Echo(Provider):
    is_model = True

    async def stream(self, request: Request) -> AsyncGenerator[ProviderEvent, None]:
        text = last_user_text(request.history)
        for count, word in enumerate(_WORD.finditer(text)):
            if count == _STREAMED_WORDS:
                yield Text(text[word.start() :])
                break
            yield Text(word.group())
        words = len(text.split())
        yield Usage(words, words)
