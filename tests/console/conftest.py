import pytest

from tests.support.console import DESKTOP, Console


@pytest.fixture
async def console(stack, browser):
    # After `stack`, so that the page closes before the server does.
    page = await browser.new_page(viewport=DESKTOP, locale="en-US", reduced_motion="reduce")
    console = Console(page)
    yield console
    assert console.faults() == []
