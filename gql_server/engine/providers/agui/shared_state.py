"""The keys of an AG-UI agent's state that it shares with the session, by its `shared_state` setting."""

from gql_server.base.values import Json

_EVERY_KEY = "*"
# LangGraph and CopilotKit keep the conversation and the tools in the state, with all that a user is not shown.
_FRAMEWORK_KEYS = ("messages", "tools", "ag-ui", "copilotkit")


class SharedKeys:
    def __init__(self, keys: list[str]) -> None:
        self._keys = frozenset(keys)

    def _is_shared(self, key: str) -> bool:
        return key in self._keys or (_EVERY_KEY in self._keys and key not in _FRAMEWORK_KEYS)

    def part_of(self, state: Json) -> dict[str, Json]:
        return {key: value for key, value in state.items() if self._is_shared(key)} if isinstance(state, dict) else {}

    def state_to_send(self, agent_state: Json, session_state: Json) -> Json:
        if not isinstance(agent_state, dict):
            return agent_state
        own = {key: value for key, value in agent_state.items() if not self._is_shared(key)}
        return own | self.part_of(session_state)
