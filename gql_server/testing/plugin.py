"""The pytest fixtures. Nothing else is imported or started until a test asks for one of them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from gql_server.client import AsyncClient, Client
    from gql_server.testing.model import ScriptedModel
    from gql_server.testing.postgres import Postgres
    from gql_server.testing.server import Server


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "gql_server(config, manifest, tools, ...): sets up the fixture gql_server.")


@pytest.fixture(scope="session")
def gql_postgres() -> Iterator[Postgres]:
    """An embedded Postgres, for all tests of this process."""
    from gql_server.testing.postgres import temporary_postgres

    with temporary_postgres() as postgres:
        yield postgres


@pytest.fixture
def gql_options(request: pytest.FixtureRequest) -> dict[str, Any]:
    """The arguments of the test's `gql_server` markers. Of two with one name, that nearer to the test counts."""
    markers = list(request.node.iter_markers("gql_server"))
    if any(marker.args for marker in markers):
        raise TypeError("The marker gql_server takes only keyword arguments, as in gql_server(tools=[refund]).")
    return {name: value for marker in reversed(markers) for name, value in marker.kwargs.items()}


@pytest.fixture
def gql_server(gql_postgres: Postgres, gql_options: dict[str, Any], pytestconfig: pytest.Config) -> Iterator[Server]:
    """A running server, on a database of its own."""
    from gql_server.testing.server import server_in_thread

    with server_in_thread(gql_postgres, pytestconfig.rootpath, **gql_options) as server:
        yield server


@pytest.fixture
def gql_model(gql_server: Server) -> ScriptedModel:
    """The scripted model that answers in place of each of the server's models."""
    return gql_server.model


@pytest.fixture
def gql_user(gql_server: Server) -> Client:
    """A client of the user "ada"."""
    return gql_server.client("ada")


@pytest.fixture
def gql_async_user(gql_server: Server) -> AsyncClient:
    """An async client of the user "ada"."""
    return gql_server.async_client("ada")
