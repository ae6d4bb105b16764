"""A server without a reasoning parser leaves a model's thoughts at the start of the text, in `<think>` tags."""

from collections.abc import Iterator
from typing import Literal

from gql_server.engine.providers.interface import ProviderEvent, Reasoning, Text

_OPEN, _CLOSE = "<think>", "</think>"


class ThinkTags:
    """Splits deltas into reasoning and text, wherever they cut a tag."""

    def __init__(self) -> None:
        # From here on all is text, and need not be fed.
        self.passed = False
        self._place: Literal["before", "inside", "after"] = "before"
        self._held = ""

    def feed(self, delta: str) -> Iterator[ProviderEvent]:
        text, self._held = self._held + delta, ""
        if self._place == "before":
            if text.lstrip().startswith(_OPEN):
                self._place, text = "inside", text.lstrip().removeprefix(_OPEN)
            elif _OPEN.startswith(text.lstrip()) and len(text) < 100:
                self._held = text
                return
        if self._place == "inside":
            thought, closed, text = text.partition(_CLOSE)
            if closed:
                self._place = "after"
            elif (start := thought.rfind("<")) >= 0 and _CLOSE.startswith(thought[start:]):
                thought, self._held = thought[:start], thought[start:]
            if thought:
                yield Reasoning(thought)
        if self._place == "after":
            text = text.lstrip()
        if text:
            self.passed = True
            yield Text(text)

    def flush(self) -> Iterator[ProviderEvent]:
        if self._held:
            yield Reasoning(self._held) if self._place == "inside" else Text(self._held)
