"""The examples of docs/python-client.md, as one program outside the checkout."""

import re
import sys

from gql_server.testing.model import ToolCall
from tests.support.callers import new_key
from tests.support.conversation import create_agent
from tests.support.installs import ROOT


async def test_the_examples_run_and_are_strictly_typed(installed, start_server, model, cli, tmp_path):
    server = await start_server(require_auth=True)
    _, key = await new_key(server)
    await create_agent(server.client(key), "support", tools=["ask_for_human"], approvalTools=["ask_for_human"])

    def script(request):
        if request.turns[-1][0] == "tool":
            return "Done."
        return [ToolCall("ask_for_human", {"reason": "7"})] if request.tool_names else ["Hi", " there."]

    model.script = script
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python-client.md").read_text(), re.DOTALL)
    program = "\n".join(blocks).replace("http://127.0.0.1:8000", server.url).replace("YOUR_KEY", key)
    (tmp_path / "examples.py").write_text(program)
    result = await cli("examples.py", command=installed / "python")
    assert result.stderr == ""
    assert result.stdout.splitlines() == [
        *["Hi there."] * 2,
        "Approving {'tool': 'ask_for_human', 'arguments': {'reason': '7'}}",
        *["Done.", "Hi there.", "COMPLETED", "Hi there.", "+15550100 Hi there."],
        "[{'title': 'Is it raining?'}]",
    ]

    (tmp_path / "misuse.py").write_text(f'{blocks[0]}client.ask("Hi", sesion_id="1")\nclient.ask("Hi").txt\n')
    assert list(installed.parent.glob("lib/*/site-packages/gql_server/py.typed"))
    # In the checkout, where mypy's cache saves half a minute.
    mypy = ["-m", "mypy", "--strict", tmp_path / "examples.py", tmp_path / "misuse.py"]
    checked = await cli(*mypy, command=sys.executable, cwd=ROOT, timeout=400)
    errors = re.findall(r"(\w+\.py):\d+: error: .*\[(\S+)\]$", checked.stdout, re.MULTILINE)
    assert errors == [("misuse.py", "call-arg"), ("misuse.py", "attr-defined")], checked.stdout + checked.stderr
