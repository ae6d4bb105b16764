"""Keeps, with the session, the thread that an outside agent has of it."""

from gql_server.base.values import Json
from gql_server.conversations.runs.rows import Run
from gql_server.conversations.sessions.change import SessionChange
from gql_server.conversations.sessions.rows import SESSIONS, Session

_SUBAGENT = "subagent "


class AgentThreads:
    """A session's threads: one for each model of each agent, and of each run of a subagent."""

    def __init__(self, session: Session, run: Run) -> None:
        self._run = run
        self._threads: dict[str, Json] = dict(session.agent_threads or {})
        self._subagent_of_this_run = f"{_SUBAGENT}{run.root_id} "

    def _key(self, model: str) -> str:
        run = self._run
        return f"{self._subagent_of_this_run}{run.id} {model}" if run.parent_id else f"{run.agent_id} {model}"

    def of(self, model: str) -> Json:
        """Gives the value of `Request.thread`. A session's first thread has the session's id."""
        if not (self._threads or self._run.parent_id) and self._run.turn == 1:
            return {"id": self._run.session_id}
        return self._threads.get(self._key(model))

    async def store(self, model: str, thread: Json, change: SessionChange, _: Run) -> None:
        """Stores the thread with the session, and drops those of earlier runs' subagents."""
        self._threads[self._key(model)] = thread
        kept = {
            key: other
            for key, other in (change.session.agent_threads or {}).items()
            if key.startswith(self._subagent_of_this_run) or not key.startswith(_SUBAGENT)
        }
        change.session.agent_threads = kept | {self._key(model): thread}
        change.tx.put(SESSIONS, change.session)
