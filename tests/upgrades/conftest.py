import pytest

from tests.upgrades.release import RELEASES, VERSIONS, Release


@pytest.fixture(params=VERSIONS)
def release(request):
    return Release(RELEASES / request.param)


@pytest.fixture
async def released_url(postgres, release):
    """A database as the release left it, not yet migrated."""
    url = await postgres.create_database("template0")
    await release.restore(url)
    yield url
    await postgres.drop_database(url)
