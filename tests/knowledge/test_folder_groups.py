"""A manifest gives documents their groups by folder."""

import pytest

from gql_server.base.errors import StartupError
from gql_server.base.scope import Scope
from gql_server.catalog.knowledge import store
from gql_server.catalog.manifest.applying import apply_manifest
from gql_server.catalog.manifest.format import as_toml
from gql_server.catalog.manifest.reading import load_manifest
from gql_server.catalog.manifest.stored import dump_manifest
from gql_server.conversations.deletion.pruning import find_undeclared

BASE = '[knowledge_bases.help]\nfolder = "docs"\n'
GROUPS = 'groups = { "trade/" = ["dealers"], "trade/flyers" = [] }\n'


@pytest.fixture
def apply(backend, tmp_path):
    for name in ("faq.md", "trade.md", "trade/prices.md", "trade/flyers/may.md"):
        (file := tmp_path / "docs" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(name)

    async def apply(text):
        """Returns the changes, what --prune would delete, and the groups of the documents that have any."""
        (path := tmp_path / "agents.toml").write_text(text)
        loaded = await load_manifest(path, backend.config)
        async with backend.db.transaction() as tx:
            changes = await apply_manifest(tx, backend.config, "acme", loaded)
            undeclared = await find_undeclared(tx, "acme", loaded)
        groups = dict(await backend.db.fetch("SELECT source, groups FROM documents WHERE groups <> '{}'"))
        return changes, undeclared.subjects, groups

    return apply


@pytest.mark.slow
async def test_the_nearest_folder_decides_and_a_dump_keeps_it(apply, backend, tmp_path):
    restricted = {"trade/prices.md": ["dealers"]}
    assert (await apply(BASE + GROUPS + "documents_per_user = 3"))[2] == restricted
    dumped = as_toml(await dump_manifest(backend.db, "acme"))
    assert 'trade = [\n    "dealers",' in dumped
    assert "documents_per_user = 3" in dumped
    for same in (BASE + GROUPS + "documents_per_user = 3", BASE + "documents_per_user = 3", dumped):
        assert await apply(same) == ([], [], restricted)
    (tmp_path / "docs/trade/new.md").write_text("new")
    assert (await apply(BASE))[2] == restricted | {"trade/new.md": ["dealers"]}
    assert set((await apply(dumped.replace("dealers", "gold")))[2].popitem()[1]) == {"gold"}
    assert (await apply(BASE + "groups = {}"))[2] == {}


@pytest.mark.slow
async def test_a_renamed_folder_opens_nothing(apply, tmp_path):
    await apply(BASE + GROUPS)
    (tmp_path / "docs/trade").rename(tmp_path / "docs/b2b")
    for stale in (BASE + GROUPS, BASE):
        with pytest.raises(StartupError, match=r"help\.groups: the folder has no document under 'trade'"):
            await apply(stale)
    _, _, groups = await apply(BASE + GROUPS.replace("trade", "b2b"))
    assert groups == {"trade/prices.md": ["dealers"], "b2b/prices.md": ["dealers"]}


async def test_what_came_through_the_api_is_left_alone(apply, backend):
    await apply(BASE + GROUPS)
    db, scope, limits = backend.db, Scope.admin("acme"), backend.config.limits
    [(id, base)] = await db.fetch("SELECT id, knowledge_base_id FROM documents WHERE source = 'faq.md'")
    await store.update_document(db, scope, limits, id, {"groups": ["gold"]})
    for source in ("faq.md", "trade/mine.md"):
        await store.create_document(db, scope, limits, base, "-", "mine", source, owner="ada", added_by_owner=True)
    assert await apply(BASE + GROUPS) == ([], [], {"trade/prices.md": ["dealers"], "faq.md": ["gold"]})
