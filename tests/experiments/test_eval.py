"""`gql-server eval`."""

from xml.etree import ElementTree

import pytest
import tomli_w

from gql_server.testing.postgres import sql
from tests.experiments.conftest import calling, script

AGENT = {"name": "Desk", "model": "lab:desk", "tools": ["refund"], "instructions": calling(("refund", {"order": "A1"}))}
PAID = {"agent": "desk", "turns": ["Hi", "Hello.", "Refund A1"], "checks": [{"contains": "paid"}]}
SCHEMAS = "SELECT nspname FROM pg_namespace ORDER BY 1"


@pytest.fixture
def evaluate(cli, tmp_path, make_config, config, model):
    model.script = script
    (tmp_path / "gql-server.toml").write_text(
        tomli_w.dumps(make_config({"tools": {"refund": {"target": "paying:pay"}}}))
    )
    (tmp_path / "paying.py").write_text("def pay(order: str):\n    open('paid', 'w')\n")
    (tmp_path / "agents.toml").write_text(tomli_w.dumps({"agents": {"desk": AGENT}}))

    def evaluate(cases, *flags):
        (tmp_path / "cases.toml").write_text(tomli_w.dumps({"cases": cases}))
        return cli("eval", "agents.toml", *flags)

    return evaluate


async def test_it_passes_on_a_scratch_database(evaluate, model):
    done = await evaluate({"paid": PAID | {"calls": [{"tool": "refund", "result": "It is paid."}]}}, "--trials", "2")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "2/2" in done.stdout
    assert "1 of 1 cases passed." in done.stdout
    assert model.requests[0].turns[1:] == [("user", "Hi"), ("assistant", "Hello."), ("user", "Refund A1")]


async def test_a_failure_is_reported_and_a_given_database_is_left_as_it_was(evaluate, database_url, tmp_path):
    before = await sql(database_url, SCHEMAS)
    cases = {
        "paid": PAID | {"calls": [{"tool": "refund", "arguments": {"order": "A1"}, "result": "It is paid."}]},
        "other <order>": PAID | {"calls": [{"tool": "refund", "arguments": {"order": "B2"}, "result": "It is paid."}]},
        "refused": PAID | {"calls": [{"tool": "refund", "error": "No\x1b[2J money."}]},
    }

    done = await evaluate(cases, "--database-url", database_url, "--junit", "out.xml")

    assert done.returncode == 1, done.stdout + done.stderr
    assert "not among the case's calls: refund" in done.stdout
    assert "\x1b" not in done.stdout
    suite = ElementTree.parse(tmp_path / "out.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("3", "2")
    assert [test.get("name") for test in suite if test.find("failure") is not None] == ["other <order>", "refused"]
    assert not (tmp_path / "paid").exists()
    assert await sql(database_url, SCHEMAS) == before
    assert await sql(database_url, "SELECT FROM agents") == []


async def test_a_call_with_other_arguments_than_the_listed_ones_is_a_regression(evaluate, database_url, tmp_path):
    case, call = PAID | {"checks": [{"calls_tool": "refund"}]}, {"tool": "refund", "result": "Paid."}
    cases = {order: case | {"calls": [call | {"arguments": {"order": order}}]} for order in ("A1", "B2")}
    cases |= {"any": case | {"calls": [call]}, "unlisted": case}

    done = await evaluate(cases, "--database-url", database_url, "--junit", "out.xml")

    assert done.returncode == 1, done.stdout + done.stderr
    (failed,) = ElementTree.parse(tmp_path / "out.xml").findall(".//testcase[failure]")
    assert failed.get("name") == "B2"
    assert "other arguments" in failed.find("failure").get("message")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"agent": "nobody"}, "no agent"),
        ({"turns": ["a", "b"]}, "begin and end"),
        ({"checks": [{"avoids_tool": "refnud"}]}, "'refnud' is no tool"),
        ({"calls": [{"tool": "refnud", "result": "Paid."}]}, "'refnud' is no tool"),
    ],
)
async def test_a_faulty_case_is_named(evaluate, fault, cause):
    done = await evaluate({"first": PAID | fault})
    assert done.returncode == 1
    assert "cases.first" in done.stderr
    assert cause in done.stderr
