import pytest

from gql_server.base.config import Config
from gql_server.engine.providers.interface import CommandOutput
from gql_server.engine.worker.scripts import run_script
from tests.providers.streams import collect, failure_of, is_alive, text_of


@pytest.fixture
def run(tmp_path):
    def run(line, *, name="it", **section):
        command = ["sh", "-c", line] if isinstance(line, str) else line
        document = {"scripts": {"it": {"command": command, **section}}, "files": {"roots": ["work"]}}
        (tmp_path / "work").mkdir(exist_ok=True)
        config = Config.model_validate(
            document | {"runs": {"tool_result_bytes": 1000}}, context={"directory": tmp_path}
        )
        return run_script(config, name, [str(tmp_path / "work")])

    return run


async def test_output_and_exit_code(run, tmp_path):
    events = await collect(run(r"pwd; cat; printf '\303' ; printf '\251\377' >&2; exit 4"))
    assert (events[0].command, events[-1].exit_code) == ("it", 4)
    assert text_of(events, CommandOutput) == f"{tmp_path}/work\né\ufffd"


async def test_what_a_script_leaves_behind_ends_with_it(run):
    events = await collect(run("setsid sleep 600 & echo $!"))
    assert events[-1].exit_code == 0
    assert not is_alive(text_of(events, CommandOutput))


async def test_time_and_output_are_bounded(run):
    events = await collect(run("exec sleep 600", timeout_seconds=0.1))
    assert (text_of(events, CommandOutput), events[-1].exit_code) == ("\n[Stopped after 0.1 seconds.]\n", None)
    events = await collect(run("yes | head -c 3000000"))
    assert text_of(events, CommandOutput) == "y\n" * 500 + "\n[The rest of the output is left out.]\n"
    assert events[-1].exit_code == 0


async def test_the_program_is_the_configurations_not_the_sessions(run, tmp_path):
    (tmp_path / "work").mkdir()
    for path, word in ((tmp_path / "go", "operator"), (tmp_path / "work/go", "model")):
        path.write_text(f"#!/bin/sh\necho {word}")
        path.chmod(0o755)
    assert text_of(await collect(run(["./go"])), CommandOutput) == "operator\n"


async def test_unknown_script(run):
    assert "no script 'gone'" in (await failure_of(run("true", name="gone"))).message
