"""An MCP server whose tools ask their user."""

import asyncio
from contextlib import suppress
from typing import Annotated

import anyio
from mcp import MCPError, types
from mcp.server import MCPServer
from mcp.server.elicitation import ElicitationResult
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.resolve import Elicit, Resolve
from mcp.shared.exceptions import UrlElicitationRequiredError
from pydantic import BaseModel, Field


class Party(BaseModel):
    traveller: str
    seats: int = Field(ge=1, le=9)


class Meal(BaseModel):
    vegan: bool


def ask_party(city: str) -> Elicit[Party]:
    return Elicit(f"Who goes to {city}?", Party)


def ask_meal(party: Annotated[Party, Resolve(ask_party)]) -> Elicit[Meal]:
    return Elicit(f"What does {party.traveller} eat?", Meal)


def make_server():
    server, links_given = MCPServer("travel", log_level="CRITICAL"), set()
    arrivals = asyncio.Queue()

    @server.tool()
    def book(city: str, party: Annotated[ElicitationResult[Party], Resolve(ask_party)]) -> str:
        return f"{city}: {party.data.seats} for {party.data.traveller}" if party.action == "accept" else party.action

    @server.tool()
    def cater(city: str, meal: Annotated[Meal, Resolve(ask_meal)]) -> str:
        return f"{city}: vegan is {meal.vegan}"

    @server.tool()
    def pay(url: str) -> str:
        if url in links_given:
            return "Paid."
        links_given.add(url)
        raise UrlElicitationRequiredError([types.ElicitRequestURLParams(message="Pay.", url=url, elicitation_id="1")])

    @server.tool()
    async def ask_briefly(context: Context) -> str:
        with anyio.move_on_after(0.3):
            await context.elicit("Quick!", Meal)
        return "Too late."

    @server.tool()
    async def ask_late(city: str, context: Context) -> str:
        await anyio.sleep(0.5)
        return f"{city}: {(await context.elicit(f'Who goes to {city}?', Party)).data.traveller}"

    @server.tool()
    async def ask_twice(context: Context) -> str:
        """Asks again while its first question is open and `stand_by` is in flight."""
        async with anyio.create_task_group() as group:
            group.start_soon(context.elicit, "Who goes?", Party)
            asked = await arrivals.get()
            with suppress(MCPError):
                await context.elicit("What does Ada eat?", Meal)
            asked.set()
        return "Asked."

    @server.tool()
    async def stand_by() -> str:
        await arrivals.put(asked := anyio.Event())
        await asked.wait()
        return "Stood by."

    @server.tool()
    async def dawdle() -> str:
        await anyio.sleep(1)
        return "Done."

    return server


if __name__ == "__main__":
    make_server().run()
