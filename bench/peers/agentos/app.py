"""AgentOS with a plain agent and the real one. Runs go through its durable queue, and users see only their own."""

import os

import shop
from agno.agent import Agent
from agno.db.postgres import AsyncPostgresDb
from agno.job_queue.config import QueueConfig
from agno.models.openai import OpenAIChat
from agno.os import AgentOS
from agno.os.authz import Authorization

db = AsyncPostgresDb(db_url=os.environ["DATABASE_URL"])


def agent(id: str, **settings: object) -> Agent:
    model = OpenAIChat(id="scripted", base_url=os.environ["MODEL_URL"], api_key="unused")
    return Agent(
        id=id, model=model, db=db, add_history_to_context=True, num_history_runs=1000, telemetry=False, **settings
    )


app = AgentOS(
    db=db,
    agents=[agent("plain"), agent("real", instructions=shop.INSTRUCTIONS, tools=list(shop.TOOLS.values()))],
    authorization=Authorization(verification_keys=[os.environ["JWT_SECRET"]], algorithm="HS256"),
    user_isolation=True,
    # Room for all sessions at once.
    queue=QueueConfig(durable=True, max_concurrency=100),
    telemetry=False,
).get_app()
