"""Python agents."""

import asyncio
import json
from collections import defaultdict
from dataclasses import asdict
from decimal import Decimal

from pydantic import BaseModel
from pydantic_ai import Agent, DeferredToolRequests, RunContext
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.models.test import TestModel

from gql_server import RunFailure, ToolFinished, ToolStarted, Turn, Usage

payments = defaultdict(list)
outages = []
prompts = []


async def describe(turn):
    return json.dumps(asdict(turn))


async def flaky(turn):
    if "pay" not in turn.finished_calls:
        yield ToolStarted("pay", "pay", {"sum": Decimal("1.50")})
        yield ToolFinished("pay", "receipt")
        yield "Lost"
        raise RunFailure("BANK_DOWN", "Later.", transient=True)
    yield turn.finished_calls["pay"]
    yield Usage(1, 2)


async def broken(turn):
    if turn.text == "stray cancel":
        (task := asyncio.create_task(asyncio.Event().wait())).cancel()
        await task
    if turn.text == "wait":
        yield "Waiting"
        await asyncio.Future()
    yield 7 if turn.text == "wrong" else {}[turn.text]


def blocking(turn):
    return "no"


async def _cashier_model(messages, info):
    prompts.append(
        (info.instructions, [part.content for said in messages for part in said.parts if hasattr(part, "content")])
    )
    last = messages[-1].parts[-1]
    if last.part_kind == "user-prompt":
        yield "Paying."
        yield {1: DeltaToolCall("pay", '{"amount": 9}', tool_call_id=f"c{len(messages)}")}
    elif outages:
        raise ModelHTTPError(outages.pop(), "cashier")
    else:
        yield f"Result: {last.content}"


cashier = Agent(
    FunctionModel(stream_function=_cashier_model),
    deps_type=Turn,
    output_type=[str, DeferredToolRequests],
    system_prompt="You pay.",
)


@cashier.tool(requires_approval=True)
async def pay(context: RunContext[Turn], amount: int) -> str:
    payments[context.deps.session_id].append(amount)
    return "paid"


class City(BaseModel):
    name: str


structured = Agent(TestModel(custom_output_args={"name": "Oslo"}), output_type=City)


async def _clerk_model(messages, info):
    if results := [part.content for part in messages[-1].parts if part.part_kind == "tool-return"]:
        yield " ".join(sorted(results))
        return
    arguments = {"write_file": '{"path": "a", "content": "b"}', "shred": "{}"}
    names = messages[-1].parts[-1].content.split()
    yield {
        place: DeltaToolCall(name, arguments[name], tool_call_id=f"{name}{len(messages)}")
        for place, name in enumerate(names)
    }


clerk = Agent(FunctionModel(stream_function=_clerk_model), deps_type=Turn)


@clerk.tool
async def shred(context: RunContext[Turn]) -> str:
    payments[context.deps.session_id].append("shredded")
    return "Shredded."


async def list_files(turn: Turn):
    return f"{turn.text}: " + ", ".join(f"{file.name} {file.media_type} {len(file.content)}" for file in turn.files)
