"""The walk of docs/experiments.md, in examples/support."""

import asyncio
import json
import re
import runpy
import tomllib

import pytest

from gql_server.testing.model import ToolCall
from gql_server.testing.waiting import eventually
from tests.examples.conftest import ROOT
from tests.support.conversation import Conversation
from tests.support.rollouts import rate

PAGE = (ROOT / "docs/experiments.md").read_text()
STEPS = {re.match(r"\w+ (\w+)", block)[1]: block for block in re.findall(r"```graphql\n(.*?)```", PAGE, re.DOTALL)}
FIX = re.search(r'the sentence "(.*)"', PAGE)[1]


def script(request):
    instructions, last = request.turns[0][1], request.turns[-1]
    if instructions.startswith("You judge"):
        says_when = "five days" in last[1].partition("<label:new_reply>")[2]
        return [json.dumps({"reason": "I read it.", "verdict": "PASS" if says_when else "FAIL"})]
    if last[0] == "user" and "1001" in last[1]:
        return [ToolCall("refund", {"number": 1001, "cents": 1500})]
    return ["Your refund arrives within five days." if FIX in instructions else "It is refunded."]


@pytest.mark.slow
@pytest.mark.timeout(400)
async def test_from_twenty_thumbs_downs_to_a_tested_fix_a_rollout_and_its_report(example, model, monkeypatch):
    model.script, steps = script, dict(STEPS)
    monkeypatch.setenv("JWT_SECRET", example.env["JWT_SECRET"])
    token_for = runpy.run_path(example.directory / "sign_in.py")["token_for"]
    refunds = runpy.run_path(example.directory / "shop.py")["recent_refunds"]
    admin = example.server.client(token_for("root", "admin"))
    agent = (await admin.data('{ agent(handle: "default") { id instructions } }'))["agent"]

    async def step(name, **variables):
        return await admin.data(steps.pop(name), agentId=agent["id"], **variables)

    async def ask_and_rate(name, text="Did you refund me?"):
        customer = example.server.client(token_for(name, "customer"))
        run = await (await Conversation.start(customer)).ask(text)
        await rate(customer, run, "UP" if "five days" in run["messages"]["nodes"][-1]["content"] else "DOWN")

    await asyncio.gather(ask_and_rate("ada", "Refund order 1001."), *(ask_and_rate(f"early{n}") for n in range(19)))
    paid = refunds()
    assert len(paid) == 1

    assert len((await step("Collect"))["createCases"]["cases"]) == 20
    await step("Fix", instructions=agent["instructions"] + FIX)
    id, compare = (await step("Test"))["startExperiment"]["experiment"]["id"], steps.pop("Compare")

    async def completed():
        experiment = (await admin.data(compare, experimentId=id))["experiment"]
        return experiment["status"] == "COMPLETED" and experiment

    experiment = await eventually(completed, 120)
    assert (experiment["summary"]["better"], experiment["summary"]["conclusion"]) == (20, "BETTER")
    calls = [call for result in experiment["results"]["nodes"] for call in result["replayed"]["calls"]]
    assert calls == [{"name": "refund", "source": "RECORDING"}]
    assert refunds() == paid

    published = (await step("Publish"))["publishAgent"]["agent"]
    await asyncio.gather(*(ask_and_rate(f"late{n}") for n in range(24)))
    report = await step("Report", old=published["version"], new=published["rollout"]["version"])
    old, new = report["old"], report["new"]
    assert old["sessions"] + new["sessions"] == 44
    assert (old["ratedUp"], old["ratedDown"]) == (0, old["sessions"])
    assert (new["ratedUp"], new["ratedDown"]) == (new["sessions"], 0)
    assert new["sessions"] > 0
    assert not steps

    cases = tomllib.loads(re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1])
    assert cases == tomllib.loads((example.directory / "cases.toml").read_text())
    assert "1 of 1 cases passed." in await example.shell(re.search(r"```sh\n(.*?)```", PAGE, re.DOTALL)[1])
    assert (example.directory / "results.xml").exists()
    assert refunds() == paid
