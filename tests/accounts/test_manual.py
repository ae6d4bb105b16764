"""Runs the examples of docs/accounts.md."""

import re
import tomllib
from pathlib import Path

import pytest

from gql_server.base.config import Config, OAuth
from tests.accounts.steps import App, asked

PAGE = (Path(__file__).parents[2] / "docs" / "accounts.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_the_configurations_load_and_every_key_of_oauth_is_listed():
    config = Config.model_validate(tomllib.loads("\n".join(blocks("toml"))))
    assert config.tool_servers["crm"].oauth
    assert all(f"`{key}`" in PAGE for key in OAuth.model_fields)


@pytest.mark.slow
async def test_the_operations_work(start_server, model, crm):
    store_key, store_token, finish = blocks("graphql")
    app = await App().start(start_server, model, crm.section)
    ada, bob = await app.chat("ada"), await app.chat("bob")

    await app.admin.data(store_key, key="sk-ant-key")
    await app.admin.data(store_token, owner="ada", token=crm.grants.issue("ada@crm").access_token)
    await ada.ask("add_note")
    await bob.send("add_note")
    await bob.client.data(finish, url=await crm.open_link((await asked(bob))["request"]["url"], "bob@crm"))
    await bob.when("COMPLETED")

    assert crm.notes == ["ada@crm", "bob@crm"]
