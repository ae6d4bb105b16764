"""A command as the timeline shows it."""

from collections.abc import Iterator

from gql_server.base.values import new_id
from gql_server.engine.providers.interface import CommandOutput, ProviderEvent


class CommandLog:
    """Passes on a command's output up to a limit, so that a noisy build cannot fill the reply."""

    def __init__(self, characters: int) -> None:
        self.id = new_id()
        self._room = characters

    def output(self, text: str) -> Iterator[ProviderEvent]:
        if text and self._room > 0:
            yield CommandOutput(self.id, text[: self._room])
        if 0 <= self._room < len(text):
            yield CommandOutput(self.id, "\n[The rest of the output is left out.]\n")
        self._room -= len(text)
