from tests.providers.agents import functions
from tests.support.callers import new_key
from tests.support.conversation import create_agent

WARNINGS = "query($id: ID!) { agent(id: $id) { warnings configuration } }"


async def test_an_agent_says_what_will_not_work(start_server):
    python = {name: {"kind": "python", "target": f"{functions.__name__}:{name}"} for name in ("describe", "cashier")}
    server = await start_server({"providers": python})
    cases = [
        ({"configuration": {"temperature": 0, "stop": "x", "reasoningEffort": "low", "extra_body": {"min_p": 1}}}, []),
        (
            {"configuration": {"temprature": 0}},
            ["configuration: 'temprature' is stored, but reaches no model. Did you mean temperature?"],
        ),
        ({"configuration": {"temperature": "0,7"}}, ["configuration: The agent's configuration.temperature is wrong"]),
        (
            {"configuration": {"extraBody": {"messages": []}}},
            ["configuration: The agent's configuration.extraBody is wrong"],
        ),
        ({"model": "lab:"}, ["model: 'lab:' names no model"]),
        (
            {"model": "anthropic:claude-opus-4-7", "configuration": {"temperature": 0}},
            ["configuration: 'temperature' is not sent"],
        ),
        (
            {"fallbackModels": ["openai:gpt-4.1"], "configuration": {"stop": ["x"]}},
            ["configuration: 'stop' is not sent, because openai:gpt-4.1"],
        ),
        ({"model": "describe", "tools": ["read_file"], "configuration": {"mine": 1}}, ["tools: This has no effect"]),
        ({"model": "cashier", "tools": ["read_file"], "approvalTools": ["pay"]}, []),
    ]
    for number, (settings, expected) in enumerate(cases):
        id = await create_agent(server, f"agent{number}", **settings)
        agent = (await server.data(WARNINGS, id=id))["agent"]
        assert agent["configuration"] == settings.get("configuration")
        assert len(agent["warnings"]) == len(expected), agent
        assert all(map(str.startswith, agent["warnings"], expected)), agent

    id = await create_agent(server, "odd", model="lab:")
    user = server.client((await new_key(server, "USER", "ada"))[1])
    assert (await user.data(WARNINGS, id=id))["agent"]["warnings"] == []
