"""What a judge is asked about an agent's sessions, and the labels that it gave."""

from collections.abc import Awaitable
from datetime import datetime
from types import SimpleNamespace

import strawberry

from gql_server.catalog.agents.rows import Agent
from gql_server.catalog.reports import rows
from gql_server.catalog.reports.labels import labelling_by_agent, labels_by_session
from gql_server.conversations.sessions.rows import Session
from gql_server.server.api.context import Info
from gql_server.server.api.types.fields import field


def model_labelled() -> bool:
    return True


@strawberry.type(description="A question that a judge answers about a session. For admins.")
class LabelQuestion:
    name: str = field("The label's name, such as `topic`.")
    question: str = field("What the judge is asked.")
    values: list[str] = field("The answers that it may give.")


def questions(root: rows.Labelling) -> list[SimpleNamespace]:
    return [SimpleNamespace(**question) for question in root.questions]


@strawberry.type(description="How a judge labels an agent's sessions. For admins.")
class Labelling:
    questions: list[LabelQuestion] = field("What the judge is asked about each.", questions)
    percent: int = field("The share of sessions that it labels.")
    idle_seconds: int = field("How long a session must be silent to count as finished.")


@strawberry.type(description="A judge's answer about one session. For admins.")
class SessionLabel:
    name: str = field("The question's name.")
    value: str = field("The answer.")
    model_labelled: bool = field("True: a model gave it, and no person has checked it.", model_labelled)
    model: str = field("The model that gave it.")
    agent_id: strawberry.ID = field("The agent whose question it answers.")
    created_at: datetime = field("When it was given.")


def labelling(root: Agent, info: Info) -> Awaitable[rows.Labelling | None] | None:
    return info.context.loaders.find(labelling_by_agent, root.id) if info.context.scope.is_admin else None


def labels(root: Session, info: Info) -> Awaitable[list[rows.SessionLabel]] | list[rows.SessionLabel]:
    return info.context.loaders.get(labels_by_session, root.id) if info.context.scope.is_admin else []
