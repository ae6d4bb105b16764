"""The pytest plugin, as docs/testing.md shows it."""

import re

import pytest

from gql_server.client import ApiError
from gql_server.testing import Gate, ToolCall
from gql_server.testing.model import ScriptedModel
from gql_server.testing.server import server_in_thread
from tests.support.installs import ROOT

pytestmark = pytest.mark.slow

UNDER_ASYNCIO = """
import pytest

@pytest.mark.asyncio
async def test_a_reply(gql_async_user):
    assert (await gql_async_user.ask("Hi")).text == "Reply to: Hi"
"""
UNRELATED = """
import sys, threading

def test_nothing_is_loaded_or_started(request):
    loaded = {name for name in sys.modules if name.startswith("gql_")}
    assert loaded == {"gql_server", "gql_server.testing", "gql_server.testing.plugin"}
    assert threading.active_count() == 1
    assert not [name for name in request.fixturenames if "gql" in name]
"""


async def test_the_manuals_tests_pass_in_a_project_that_has_only_the_install(installed, cli, tmp_path):
    page = (ROOT / "docs/testing.md").read_text()
    for name, content in re.findall(r"```\w+\n# (\S+)\n(.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(content)
    (tmp_path / "test_asyncio.py").write_text(UNDER_ASYNCIO)
    strictly = ["-Werror", "--strict-markers", "-o", "asyncio_default_fixture_loop_scope=function"]
    result = await cli("-n2", *strictly, command=installed / "pytest", timeout=400)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    assert " 3 passed in " in result.stdout


async def test_an_unrelated_suite_is_left_alone(installed, cli, tmp_path):
    (tmp_path / "test_other.py").write_text(UNRELATED)
    result = await cli(command=installed / "pytest")
    assert " 1 passed in " in result.stdout, result.stdout


def test_every_model_of_a_projects_files_is_the_scripted_one(gql_postgres, tmp_path, monkeypatch):
    monkeypatch.setenv("LOCAL_KEY", "secret")
    (tmp_path / "app.json").write_text("{}")
    (tmp_path / "shop_tools.py").write_text('def hours() -> str:\n    """When we open."""\n    return "Nine"\n')
    (tmp_path / "gql-server.toml").write_text(
        """providers.local = { kind = "openai", base_url = "http://127.0.0.1:1/v1", api_key_env = "LOCAL_KEY" }
        auth.allowed_operations = ["app.json"]
        runs.title_model = "local:small"
        knowledge.embedding_model = "local:embed"
        tools.hours.target = "shop_tools:hours"
        """
    )
    with server_in_thread(gql_postgres, tmp_path, config="gql-server.toml") as server:
        server.create_agent("shop", model="local:large", tools=["hours"])
        server.model.reply(ToolCall("hours"))
        server.model.reply("At", gate := Gate(), " nine.")
        ada = server.client("ada")
        turn = ada.send("When?", agent="shop")
        gate.block_until_reached()
        gate.release()
        assert ada.wait(turn).text == "At nine."
        with pytest.raises(ApiError, match="FORBIDDEN"):
            ada.execute("{ sessions { totalCount } }")
    assert [request.body["model"] for request in server.model.requests] == ["large", "large"]
    assert server.model.requests[1].turns[-1] == ("tool", "Nine")
    assert "secret" not in str(server.model.requests[0].headers)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"manifest": "absent.toml"}, "absent.toml"), ({"tool": []}, "tool"), ({"config": {"run": {}}}, "run")],
)
def test_a_mistake_in_the_set_up_is_raised_in_the_test(gql_postgres, tmp_path, options, cause):
    with pytest.raises(Exception, match=cause), server_in_thread(gql_postgres, tmp_path, **options):
        pass


def test_what_is_no_step_is_refused_where_it_is_queued():
    with pytest.raises(TypeError, match="is no step"):
        ScriptedModel().reply(["Hi", " there"])


def test_a_fault_of_a_script_fails_the_test(gql_postgres, tmp_path):
    with pytest.raises(ZeroDivisionError), server_in_thread(gql_postgres, tmp_path) as server:
        server.model.script = lambda request: 1 / 0
        assert server.client("ada").ask("Hi").status == "FAILED"


@pytest.mark.gql_server(config={"limits": {"message_bytes": 2000}})
class TestMarkers:
    @pytest.mark.gql_server(config={})
    def test_the_nearest_counts(self, gql_options):
        assert gql_options == {"config": {}}
