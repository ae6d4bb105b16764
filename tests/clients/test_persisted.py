"""Persisted queries with Apollo's own link, and the allow-list with the manifest that codegen really writes."""

import json

import pytest

from tests.clients import node, users
from tests.clients.users import AUTH, ENV, token

pytestmark = pytest.mark.timeout(300)


async def test_apollos_link_sends_each_query_once(jwt_server, start_driver):
    driver = await start_driver("persisted")
    await driver.call("useToken", token())
    session_id = await users.create_session(jwt_server.client(token()), title="Tea")
    for text, method, expected in [
        ("{ viewer { subject } }", "GET", "ada"),
        ('mutation { createSession(input: {title: "New"}) { session { title } } }', "POST", "New"),
        (f'subscription {{ liveSession(id: "{session_id}") {{ title }} }}', "GET", "Tea"),
    ]:
        first, second = [await driver.call("first", jwt_server.graphql_url, text) for _ in range(2)]
        assert (first["requests"], second["requests"]) == ([f"{method} hash", "POST query"], [f"{method} hash"])
        assert first["data"] == second["data"]
        assert expected in json.dumps(second["data"])


@pytest.mark.slow
async def test_apollo_may_run_what_codegens_manifest_holds(start_server, start_driver, tmp_path, monkeypatch):
    text = 'query Me { viewer { subject ...Role } sessions(search: "a", first: 1) { totalCount } }'
    text += " fragment Role on Viewer { role }"
    (tmp_path / "me.graphql").write_text(text)
    output = {"preset": "client", "presetConfig": {"persistedDocuments": True}}
    config = {
        "schema": str(node.ROOT / "schema.graphql"),
        "documents": str(tmp_path / "me.graphql"),
        "generates": {f"{tmp_path}/gql/": output},
    }
    (tmp_path / "codegen.json").write_text(json.dumps(config))
    driver = await start_driver("persisted")
    node.run("node_modules/.bin/graphql-codegen", "--config", tmp_path / "codegen.json")
    manifest = tmp_path / "gql/persisted-documents.json"
    for name, value in ENV.items():
        monkeypatch.setenv(name, value)
    server = await start_server({"auth": AUTH["auth"] | {"allowed_operations": [str(manifest)]}})

    await driver.call("useToken", token())
    assert (await driver.call("first", server.graphql_url, text))["data"]["viewer"]["subject"] == "ada"
    assert (await driver.call("first", server.graphql_url, "query Me { viewer { subject } }"))["code"] == "FORBIDDEN"
    [id] = json.loads(manifest.read_text())
    response = await server.client(token()).http.post("/graphql", json={"documentId": id})
    assert response.json()["data"]["viewer"] == {"subject": "ada", "role": "USER"}
