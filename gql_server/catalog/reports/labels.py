"""Labels that a model gives to a sample of an agent's sessions: what it is asked, the sample, and the counts."""

from dataclasses import dataclass
from datetime import timedelta
from typing import TypedDict
from zlib import crc32

from gql_server.base.config import Config
from gql_server.base.errors import BadInput, LimitExceeded
from gql_server.base.scope import Scope
from gql_server.catalog.agents.rows import Agent
from gql_server.catalog.agents.store import existing_agent
from gql_server.catalog.reports.rows import LABELLING, SESSION_LABELS, Increment, Labelling, SessionLabel
from gql_server.catalog.reports.sums import IN_SELECTION, Selection
from gql_server.storage.db.database import Database, Reader, Transaction
from gql_server.storage.db.paging import group_by
from gql_server.storage.jobs.queue import enqueue_job

LABEL_JOB = "label"

_MOST_QUESTIONS = 10
_MOST_VALUES = 50
_LONGEST_WORD = 100
_LONGEST_QUESTION = 2_000
_LONGEST_IDLE_SECONDS = 30 * 86_400


class Question(TypedDict):
    name: str
    question: str
    values: list[str]


@dataclass(frozen=True, slots=True)
class LabelCount:
    selection: Selection
    name: str
    value: str
    count: int


async def set_labelling(db: Database, config: Config, scope: Scope, labelling: Labelling) -> Agent:
    """Sets the questions by which sessions are labelled. Without any it ends that, and given labels stay."""
    _check(config, labelling)
    async with db.transaction() as tx:
        agent = await existing_agent(tx, scope, labelling.agent_id)
        if labelling.questions:
            tx.put(LABELLING, labelling)
        else:
            await tx.fetch("DELETE FROM agent_labelling WHERE tenant_id = $1 AND agent_id = $2", scope.tenant, agent.id)
    return agent


def _check(config: Config, labelling: Labelling) -> None:
    questions: list[Question] = labelling.questions
    if questions and not config.experiments.judge_model:
        raise BadInput("Labels need a judge. Set judge_model under [experiments] in the server's configuration.")
    if not 1 <= labelling.percent <= 100:
        raise BadInput("percent must be from 1 to 100.", field="percent")
    if not 0 <= labelling.idle_seconds <= _LONGEST_IDLE_SECONDS:
        raise BadInput(f"idleSeconds must be from 0 to {_LONGEST_IDLE_SECONDS}.", field="idleSeconds")
    if len(questions) > _MOST_QUESTIONS:
        raise LimitExceeded(f"An agent has at most {_MOST_QUESTIONS} questions.", field="questions")
    _check_words([question["name"] for question in questions], "name")
    for question in questions:
        if not 1 <= len(question["question"].strip()) <= _LONGEST_QUESTION:
            raise BadInput(f"A question needs 1 to {_LONGEST_QUESTION} characters.", field="question")
        if not 2 <= len(question["values"]) <= _MOST_VALUES:
            raise BadInput(f"A question needs 2 to {_MOST_VALUES} values.", field="values")
        _check_words(question["values"], "values")


def _check_words(words: list[str], field: str) -> None:
    if not all(0 < len(word) <= _LONGEST_WORD and word.isprintable() and word == word.strip() for word in words):
        raise BadInput(f"{field}: write 1 to {_LONGEST_WORD} characters, without spaces around them.", field=field)
    if len({word.casefold() for word in words}) < len(words):
        raise BadInput(f"{field}: two of them are the same.", field=field)


async def labelling_by_agent(db: Reader, scope: Scope, ids: list[str]) -> dict[str, Labelling]:
    condition = "tenant_id = $1 AND agent_id = ANY ($2)"
    return {row.agent_id: row for row in await LABELLING.read(db, condition, scope.tenant, ids)}


async def sample_sessions(tx: Transaction, outcomes: list[Increment]) -> None:
    """Queues a job for each new session that is in its agent's sample."""
    if not (begun := [outcome for outcome in outcomes if outcome.sessions]):
        return
    found = await tx.select(LABELLING, "agent_id = ANY ($1)", list({outcome.agent_id for outcome in begun}))
    by_agent = {(row.tenant_id, row.agent_id): row for row in found}
    # A job can't outlive its session. This keeps the session until the commit, and is no obstacle to its turns.
    exists = "SELECT FROM sessions WHERE tenant_id = $1 AND id = $2 FOR KEY SHARE SKIP LOCKED"
    for outcome in begun:
        tenant, session_id = outcome.tenant_id, outcome.session_id
        labelling = by_agent.get((tenant, outcome.agent_id))
        if not labelling or crc32(session_id.encode()) % 100 >= labelling.percent:
            continue
        if await tx.fetch(exists, tenant, session_id):
            due_at = outcome.happened_at + timedelta(seconds=labelling.idle_seconds)
            enqueue_job(tx, tenant, LABEL_JOB, {"agent_id": outcome.agent_id}, session_id=session_id, due_at=due_at)


async def add_label(tx: Transaction, label: SessionLabel) -> None:
    tx.put(SESSION_LABELS, label)
    await tx.fetch(
        """INSERT INTO label_days (tenant_id, agent_id, day, version, name, value, sessions)
        VALUES ($1, $2, $3, $4, $5, $6, 1) ON CONFLICT (tenant_id, agent_id, day, version, name, value)
        DO UPDATE SET sessions = label_days.sessions + 1""",
        *(label.tenant_id, label.agent_id, label.day, label.version, label.name, label.value),
    )


async def labels_by_session(db: Reader, scope: Scope, ids: list[str]) -> dict[str, list[SessionLabel]]:
    condition = "tenant_id = $1 AND session_id = ANY ($2) ORDER BY name, agent_id"
    return group_by(ids, await SESSION_LABELS.read(db, condition, scope.tenant, ids), lambda label: label.session_id)


async def label_counts(db: Reader, selection: Selection) -> list[LabelCount]:
    sql = f"""SELECT name, value, sum(sessions)::bigint FROM label_days WHERE {IN_SELECTION}
    GROUP BY name, value ORDER BY name, 3 DESC, value"""
    return [LabelCount(selection, *record) for record in await db.fetch(sql, *selection)]
