import pytest

from tests.accounts.crm import running_crm
from tests.support.tasks import in_own_task


@pytest.fixture(autouse=True)
def secret_key(monkeypatch):
    monkeypatch.setenv("GQL_SECRET_KEY", key := "k" * 32)
    return key


@pytest.fixture
async def crm(stack):
    return await stack.enter_async_context(in_own_task(running_crm()))
