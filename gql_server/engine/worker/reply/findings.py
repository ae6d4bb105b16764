"""What an attempt finds out beside its reply, and where each finding is stored."""

from typing import NamedTuple

from gql_server.base.scope import Scope
from gql_server.base.values import Json
from gql_server.catalog.files.references import keep_files
from gql_server.catalog.usage.calls import MODEL_CALLS, ModelCall
from gql_server.conversations.runs.rows import Run
from gql_server.conversations.runs.state import put_run
from gql_server.conversations.sessions.change import SessionChange
from gql_server.conversations.sessions.rows import SESSIONS
from gql_server.engine.worker.metering import announce_usage


class LeftOutOfPrompt(NamedTuple):
    counts: Json


class AnsweredBy(NamedTuple):
    fallback_model: str | None


class PromptLimit(NamedTuple):
    model: str
    window: Json


class AttachedFile(NamedTuple):
    message_id: str
    file_id: str


class StateInPrompt(NamedTuple):
    message_id: str
    text: str


Finding = ModelCall | StateInPrompt | AttachedFile | LeftOutOfPrompt | AnsweredBy | PromptLimit


async def store_finding(finding: Finding, change: SessionChange, run: Run) -> None:
    match finding:
        case ModelCall():
            change.tx.put(MODEL_CALLS, finding)
            announce_usage(change, finding)
        case AttachedFile(message_id, file_id):
            await keep_files(change.tx, Scope.admin(run.tenant_id), message_id, [file_id])
        case StateInPrompt(message_id, text):
            sql = "UPDATE messages SET state_in_prompt = $3 WHERE tenant_id = $1 AND id = $2 AND NOT deleted"
            await change.tx.fetch(sql, run.tenant_id, message_id, text)
        case LeftOutOfPrompt(counts):
            run.omissions = counts
            put_run(change, run)
        case AnsweredBy(model):
            run.fallback_model = model
            put_run(change, run)
        case PromptLimit(model, window):
            change.session.prompt_sizes = (change.session.prompt_sizes or {}) | {model: window}
            change.tx.put(SESSIONS, change.session)
