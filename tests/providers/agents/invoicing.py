"""One invoicing agent, built with LangGraph and with pydantic-ai as their manuals show. Its model is at `base_url`."""

import asyncio
from dataclasses import dataclass, field


@dataclass
class Books:
    """What the agent's tools did. While `is_stuck`, sending takes effect and then never returns."""

    sent: list[str] = field(default_factory=list)
    is_stuck: bool = False
    stuck_tasks: list[asyncio.Task] = field(default_factory=list)

    async def send(self, customer):
        self.sent.append(customer)
        if self.is_stuck:
            self.stuck_tasks.append(asyncio.current_task())
            await asyncio.Future()
        return {"customer": customer, "number": 7}


def graph(base_url, books):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import interrupt

    async def send_invoice(customer: str) -> dict:
        """Sends an invoice."""
        return await books.send(customer)

    async def ask_and_send(customer: str) -> dict:
        """Sends an invoice, after asking how."""
        return await books.send(f"{customer} by {interrupt('How?')}")

    model = ChatOpenAI(model="scripted", base_url=base_url, api_key="none", streaming=True)
    return create_agent(model, [send_invoice, ask_and_send], system_prompt="You bill.", checkpointer=InMemorySaver())


def graph_app(graph):
    from ag_ui_langgraph import LangGraphAgent, add_langgraph_fastapi_endpoint
    from fastapi import FastAPI

    app = FastAPI()
    add_langgraph_fastapi_endpoint(app, LangGraphAgent(name="billing", graph=graph))
    return app


@dataclass
class Office:
    books: Books
    customer_of: str


def pydantic_agent(base_url):
    from pydantic_ai import Agent, RunContext
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=base_url, api_key="none"))
    agent = Agent(model, deps_type=Office, system_prompt="You bill.")

    @agent.tool
    async def send_invoice(context: RunContext[Office], customer: str) -> dict:
        """Sends an invoice."""
        return await context.deps.books.send(customer)

    return agent
