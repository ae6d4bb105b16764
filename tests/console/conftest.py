import pytest

from tests.support.browser import FIREFOX_TYPING
from tests.support.console import DESKTOP, Console


@pytest.fixture
async def console(stack, browser, browser_name):
    # After `stack`, so that the page closes before the server does.
    page = await browser.new_page(viewport=DESKTOP, locale="en-US", reduced_motion="reduce")
    if browser_name == "firefox":
        await page.add_init_script(FIREFOX_TYPING)
    console = Console(page)
    yield console
    assert console.faults() == []
