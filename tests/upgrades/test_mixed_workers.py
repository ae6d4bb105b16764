"""Workers whose configurations differ, as they do while a change is rolled out."""

import pytest

from gql_server.base.config import Config
from gql_server.engine.providers.registry import available_providers
from gql_server.testing.model import Gate
from tests.support.conversation import Conversation, create_agent, read_run, run_when
from tests.support.servers import running_server
from tests.support.tasks import in_own_task


@pytest.mark.slow
async def test_a_run_is_left_to_a_worker_with_its_provider_and_fails_if_there_is_none(
    start_server, make_settings, model
):
    runs = {"lease_seconds": 1}
    with_provider = {"providers": {"special": model.provider | {"concurrency": 1}}, "runs": runs}
    api = await start_server(with_provider, worker=False)
    lacking = await start_server({"runs": runs})
    agent = await create_agent(api, "expert", model="special:scripted")
    first, second, ordinary = [await Conversation.start(api, agentIds=ids) for ids in ([agent], [agent], None)]

    never_offered = await first.ask("Anyone?", "FAILED")
    assert "no provider 'special'" in never_offered["error"]["message"]

    async with in_own_task(running_server(make_settings(with_provider))):
        # With its one place taken, the worker that has the provider cannot win the race for the next run.
        model.reply(gate := Gate(), "Done")
        await first.send("Take your time.")
        await gate.reached()
        waiting = await second.send("Me too.")
        served = lacking.worker.outcomes.total()
        while lacking.worker.outcomes.total() < served + 2:
            await ordinary.ask("Hello")
        assert (await read_run(api, waiting))["status"] == "QUEUED"
        gate.release()
        assert (await run_when(api, waiting, "COMPLETED"))["attempt"] == 1

    assert (await second.ask("Still there?", "FAILED"))["error"] == never_offered["error"]


@pytest.mark.parametrize("key", ["", "sk-test"])
def test_a_worker_has_a_hosted_provider_only_with_its_key(monkeypatch, key):
    monkeypatch.setenv("GROQ_API_KEY", key)
    config = Config.model_validate({"providers": {"groq": {"kind": "hosted"}}})
    assert ("groq" in available_providers(config)) == bool(key)
