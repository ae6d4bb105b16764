"""The recipes show a session's shared state, its calls' progress and its sign-in prompts."""

import pytest

from gql_server.testing.model import ToolCall
from gql_server.testing.waiting import eventually
from tests.accounts.crm import running_crm
from tests.clients import users
from tests.clients.users import AUTH, ENV, token
from tests.support.conversation import create_agent, mutate
from tests.support.tasks import in_own_task

PATCH = """mutation ($id: ID!) {
  patchSessionState(id: $id, patch: [{op: "add", path: "/cups", value: 2}]) { session { id } }
}"""


@pytest.mark.timeout(300)
async def test_relay_and_live_session_follow_them(start_server, start_driver, stack, model, monkeypatch, tmp_path):
    for name, value in (ENV | {"GQL_SECRET_KEY": "k" * 32}).items():
        monkeypatch.setenv(name, value)
    crm = await stack.enter_async_context(in_own_task(running_crm()))
    tools = {"trace_parcel": {"target": "tests.widget.tools:trace_parcel", "background": True}}
    server = await start_server(AUTH | {"tools": tools, "tool_servers": {"crm": crm.section}})
    user, traced = server.client(token()), tmp_path / "traced"
    stack.callback(traced.touch)
    agent = await create_agent(server.client(token(role="admin")), "sales", tools=["crm", "trace_parcel"])
    session_id = await users.create_session(user, agentIds=[agent])
    relay, live = await start_driver("relay"), await start_driver("transports")
    for driver, start in ((relay, "open"), (live, "liveSession")):
        await driver.call("useToken", token())
        await driver.call(start, server.graphql_url, session_id)

    def summary(state, messages, interrupts):
        calls = [(part["status"], part["progress"]) for each in messages for part in each["parts"] if "name" in part]
        return state, calls[:1], [(each["kind"], each["request"]["toolServer"]) for each in interrupts]

    async def both_show(*expected):
        def check():
            assert relay.reports["view"] and live.reports["result"]
            view, session = relay.view, live.reports["result"][-1]["data"]["liveSession"]
            assert summary(view["state"], view["messages"], view["interrupts"]) == expected
            assert summary(session["state"], session["messages"]["nodes"], session["pendingInterrupts"]) == expected
            return True

        await eventually(check)

    await both_show({}, [], [])
    await user.data(PATCH, id=session_id)
    model.reply(ToolCall("trace_parcel", {"done_when": str(traced)}))
    model.reply(ToolCall("sign_in_to_crm", {}))
    await users.enqueue(user, session_id, "Where is it?")
    await both_show({"cups": 2}, [("PENDING", 0.6)], [("AUTHORIZATION", "crm")])
    await mutate(user, "cancelInterrupt", relay.view["interrupts"][0]["id"])
    traced.touch()
    await both_show({"cups": 2}, [("SUCCEEDED", None)], [])
