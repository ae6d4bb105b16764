import pytest

from tests.upgrades.release import RELEASES, Release


@pytest.fixture(params=sorted(RELEASES.iterdir()), ids=lambda directory: directory.name)
def release(request):
    return Release(request.param)


@pytest.fixture
async def released_url(postgres, release):
    """A database as the release left it, not yet migrated."""
    url = await postgres.create_database("template0")
    await release.restore(url)
    yield url
    await postgres.drop_database(url)
