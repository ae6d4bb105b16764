import pytest

from tests.support.callers import JWT_CONFIG, SECRET


@pytest.fixture
def start_server(start_server):
    """Most of these tests run no agent."""
    return lambda config=None, **settings: start_server(config, **{"worker": False} | settings)


@pytest.fixture
def start_jwt_server(start_server, monkeypatch):
    monkeypatch.setenv(JWT_CONFIG["secret_env"], SECRET)
    return lambda config=None, **settings: start_server({"auth": {"jwt": JWT_CONFIG}} | (config or {}), **settings)
