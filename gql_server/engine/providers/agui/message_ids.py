"""The agent's own ids for the messages of a reply, by which one that keeps its threads knows those that it has."""

from collections.abc import Iterable
from hashlib import blake2b

from ag_ui import core as ag

from gql_server.base.values import Json
from gql_server.conversations.sessions.parts import Part

_PREFIX = "agui_id:"


def _text_key(text: str) -> str:
    return f"text:{blake2b(text.encode(errors='replace'), digest_size=8).hexdigest()}"


class MessageIds:
    """The agent's ids for one reply's messages. They are kept in the `provider_data` of its parts."""

    def __init__(self, parts: Iterable[Part] = ()) -> None:
        self._ids: dict[str, list[str]] = {
            key.removeprefix(_PREFIX): list(ids)
            for part in parts
            if isinstance(part.provider_data, dict)
            for key, ids in part.provider_data.items()
            if key.startswith(_PREFIX)
        }

    def as_json(self) -> dict[str, Json]:
        return {_PREFIX + key: ids for key, ids in self._ids.items()}

    def note_call(self, call_id: str, message_id: str) -> None:
        self._ids[f"call:{call_id}"] = [message_id]

    def note_result(self, call_id: str, message_id: str) -> None:
        self._ids[f"result:{call_id}"] = [message_id]

    def note_snapshot(self, messages: list[ag.Message]) -> None:
        """A snapshot has the last word. It may use other ids than the events did, so a text is known by its words."""
        for message in messages:
            if isinstance(message, ag.ToolMessage):
                self.note_result(message.tool_call_id, message.id)
            elif isinstance(message, ag.AssistantMessage):
                if message.content:
                    self._ids.setdefault(_text_key(message.content), []).append(message.id)
                for call in message.tool_calls or ():
                    self.note_call(call.id, message.id)

    def take_for_text(self, text: str) -> str | None:
        return self._take(_text_key(text))

    def take_for_call(self, call_id: str) -> str | None:
        """The id of the message that holds the call."""
        return self._take(f"call:{call_id}")

    def take_for_result(self, call_id: str) -> str | None:
        return self._take(f"result:{call_id}")

    def _take(self, key: str) -> str | None:
        return ids.pop(0) if (ids := self._ids.get(key)) else None
