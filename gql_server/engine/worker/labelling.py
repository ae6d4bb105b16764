"""Has `experiments.judge_model` label a session of an agent's sample, once the session has fallen silent."""

from dataclasses import replace
from datetime import UTC, timedelta
from functools import partial

from gql_server.base.clock import database_time
from gql_server.base.errors import NotFound, RunFailure
from gql_server.base.scope import Scope
from gql_server.catalog.reports.labels import LABEL_JOB, add_label, labelling_by_agent
from gql_server.catalog.reports.rows import SessionLabel
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.leases import LeaseLost
from gql_server.conversations.runs.rows import RUNS
from gql_server.conversations.sessions.change import lock_session
from gql_server.conversations.sessions.outcomes import first_work
from gql_server.conversations.sessions.rows import Session
from gql_server.conversations.sessions.store import read_session
from gql_server.engine.providers.labels import Labelled, joined, label
from gql_server.engine.worker.judge import NoVerdict, ask_judge
from gql_server.engine.worker.models import Models
from gql_server.storage.db.database import Reader
from gql_server.storage.jobs.kinds import JobAttempt, JobFailure, JobKind, JobLost
from gql_server.storage.jobs.queue import enqueue_job

_MESSAGES_AT_EACH_END = 20
_CHARACTERS_READ = 2_000
_WAIT_FOR_A_RUN = timedelta(minutes=1)

_TRANSCRIPT = f"""SELECT sequence,
CASE WHEN role = 'USER' THEN 'customer' WHEN from_staff THEN 'staff' ELSE 'agent' END,
left(content, {_CHARACTERS_READ}) FROM messages WHERE tenant_id = $1 AND session_id = $2 AND selected AND NOT deleted
AND role <> 'SYSTEM' ORDER BY sequence {{}} LIMIT {_MESSAGES_AT_EACH_END}"""

# A call outside a run is recorded under one whose message is still there.
_LATEST_RUN = f"""SELECT {RUNS.columns} FROM runs WHERE tenant_id = $1 AND session_id = $2 AND agent_id = $3
AND (SELECT NOT deleted FROM messages WHERE tenant_id = $1 AND id = runs.prompt_id) ORDER BY turn DESC LIMIT 1"""


def label_jobs(backend: Backend, models: Models, model: str) -> JobKind:
    return JobKind(name=LABEL_JOB, handle=partial(_label_session, backend, models, model))


async def _label_session(backend: Backend, models: Models, model: str, attempt: JobAttempt) -> None:
    db, job = backend.db, attempt.job
    scope, agent_id = Scope.admin(job.tenant_id), job.payload["agent_id"]
    session = await read_session(db, scope, job.session_id) if job.session_id else None
    labelling = (await labelling_by_agent(db, scope, [agent_id])).get(agent_id)
    if not (session and labelling and (work := first_work(session, agent_id))):
        return
    silent_at = session.active_at + timedelta(seconds=labelling.idle_seconds)
    if session.head_run_id or silent_at > database_time():
        due_at = max(silent_at, database_time() + _WAIT_FOR_A_RUN) if session.head_run_id else silent_at
        async with attempt.finishing() as tx:
            enqueue_job(tx, scope.tenant, LABEL_JOB, job.payload, session_id=session.id, due_at=due_at)
        return
    if not (runs := RUNS.load(await db.fetch(_LATEST_RUN, scope.tenant, session.id, agent_id))):
        return
    run = replace(runs[0], owner="")  # the company asked for this, so the owner's budget does not pay
    text, values = await _transcript(db, session), {}
    for question in labelling.questions:
        try:
            ruling = await ask_judge(
                models,
                model,
                run,
                purpose="LABEL",
                question=question["question"],
                choices=question["values"],
                material=text,
            )
        except NoVerdict:  # so a label never holds the conversation's own words
            continue
        except LeaseLost:
            raise JobFailure("A message was deleted while the judge read it.") from None
        except RunFailure as failure:
            cause = f"experiments.judge_model failed with {failure.code}."
            raise JobFailure(cause, retry=failure.transient, retry_after=failure.retry_after) from None
        values[question["name"]] = ruling.choice
    async with attempt.finishing() as tx:
        try:
            change = await lock_session(backend, tx, scope, session.id)
        except NotFound:  # the session has been deleted, and this job with it
            raise JobLost from None
        day = work.queued_at.astimezone(UTC).date()
        for name, value in sorted(values.items()):
            await add_label(tx, SessionLabel(*change.key, agent_id, name, value, work.version, day, model, change.now))


async def _transcript(db: Reader, session: Session) -> Labelled:
    """Gives the conversation's beginning and end, with a note where the middle is left out."""
    start, end = [await db.fetch(_TRANSCRIPT.format(way), session.tenant_id, session.id) for way in ("ASC", "DESC")]
    rest = [record for record in reversed(end) if record[0] > start[-1][0]] if start else []
    gap = [label("left-out", messages="some")] if session.message_count > len(start) + len(rest) else []
    first, last = ([label("message", text, by=speaker) for _, speaker, text in part] for part in (start, rest))
    return joined(*(piece for message in (*first, *gap, *last) for piece in (message, "\n")))
