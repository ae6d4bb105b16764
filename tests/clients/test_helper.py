import re
import shutil

import pytest

from tests.clients.node import PROJECT, ROOT, run

pytestmark = pytest.mark.timeout(300)

PAGE = ROOT / "docs/clients.md"
USE = """
import { applyDelta, resumable } from "gql-server-client";
const held = { revision: 1, parts: [{ __typename: "TextPart", id: "p", text: "Hel" }] };
const text: string = applyDelta(held, { revision: 2, partId: "p", text: "lo" }).parts[0].text;
console.log(text, typeof resumable);
"""


@pytest.mark.parametrize("program", ["helper", "session"])
def test_the_helpers_own_tests(built, program):
    assert re.search(r"# pass [1-9]", run("node", "--test-reporter=tap", f"dist/{program}.main.cjs"))


@pytest.mark.slow
def test_the_package_can_be_packed_from_a_clone_and_used_without_react(built, tmp_path):
    ignored = shutil.ignore_patterns("node_modules", "dist", "generated.ts")
    shutil.copytree(PROJECT / "helper", tmp_path / "gql-server/web/clients/helper", ignore=ignored)
    shutil.copy(ROOT / "schema.graphql", tmp_path / "gql-server")
    app = tmp_path / "app"
    app.mkdir()
    (app / "package.json").write_text('{"type": "module"}')
    (app / "use.ts").write_text(USE)

    commands = "npm pack ../gql-server/web/clients/helper && npm install ./gql-server-client-*.tgz"
    run("sh", "-ec", commands, cwd=app)
    run(
        PROJECT / "node_modules/.bin/tsc",
        "--strict",
        "--module",
        "nodenext",
        "--skipDefaultLibCheck",
        "use.ts",
        cwd=app,
    )
    assert run("node", "use.js", cwd=app) == "Hello function\n"


def test_the_page_quotes_the_tested_files():
    """Each block of code but shell commands is part of the file that was last linked before it."""
    quotes = 0
    for link, language, code in re.findall(r"\]\((\.\./[^)#]+)\)|```(\w+)\n(.*?)```", PAGE.read_text(), re.DOTALL):
        if link:
            source = PAGE.parent / link
            assert source.exists(), link
        elif language != "sh":
            assert code in source.read_text(), f"{source} does not hold:\n{code}"
            quotes += 1
    assert quotes
