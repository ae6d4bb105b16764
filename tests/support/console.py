"""The console in a browser, watched for what no test may meet: errors, other hosts, serious axe findings."""

import os
from pathlib import Path

from playwright.async_api import expect

AXE = Path(__file__).parents[2] / "web/console/node_modules/axe-core/axe.min.js"
DESKTOP = {"width": 1280, "height": 800}
PHONE = {"width": 375, "height": 740}
MOST_TABS = 60
SERIOUS_FINDINGS = """async (options) => (await axe.run(document, { ...options, resultTypes: ["violations"] }))
    .violations.filter(({ impact }) => impact === "serious" || impact === "critical")
    .flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`))"""
TOO_WIDE = """[...document.querySelectorAll("html, .page, .transcript-scroll, .session-list, dialog")]
    .filter((element) => element.scrollWidth > element.clientWidth).map((element) => element.cloneNode().outerHTML)"""

expect.set_options(timeout=30_000)


class Console:
    def __init__(self, page):
        self.page = page
        self.errors = []
        self.requests = []
        self.transcript = page.get_by_role("region", name="Transcript")
        self.sessions = page.get_by_role("region", name="Sessions")
        self.dialog = page.get_by_role("dialog")
        self.composer = page.get_by_role("textbox", name="Message", exact=True)
        page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("websocket", lambda socket: self.requests.append(socket.url.replace("ws", "http", 1)))

    async def open(self, url, route="/"):
        self.url = url
        await self.page.goto(f"{url}/#{route}")

    async def open_signed_in(self, url, key, route="/"):
        await self.open(url, route)
        await expect(self.field("API key")).to_be_focused()
        await self.page.keyboard.type(f"{key}\n")
        await expect(self.button("Sign out")).to_be_visible()

    def faults(self):
        return self.errors + [url for url in self.requests if not url.removeprefix("blob:").startswith(f"{self.url}/")]

    def button(self, name, within=None):
        return (within or self.page).get_by_role("button", name=name, exact=True)

    def link(self, name):
        return self.page.get_by_role("link", name=name, exact=True)

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def heading(self, name):
        return self.page.get_by_role("heading", name=name, exact=True)

    def message(self, text):
        return self.transcript.get_by_role("article").filter(has_text=text)

    def rows(self, name):
        return self.page.get_by_role("list", name=name, exact=True).get_by_role("listitem")

    async def tab_to(self, target, *, backwards=False):
        """Moves the focus there by the Tab key alone."""
        await expect(target).to_be_attached()
        for _ in range(MOST_TABS):
            if await target.evaluate("(element) => element === document.activeElement"):
                return
            await self.page.keyboard.press("Shift+Tab" if backwards else "Tab")
        raise AssertionError(f"{MOST_TABS} presses of Tab did not reach {target}")

    async def press(self, target, *, backwards=False):
        """Presses a button or follows a link by keyboard alone."""
        await self.tab_to(target, backwards=backwards)
        await expect(target).to_be_enabled()
        await self.page.keyboard.press("Enter")

    async def send(self, text):
        await self.composer.fill(text)
        await self.composer.press("Enter")

    async def pick(self, group, option):
        await self.page.get_by_role("group", name=group, exact=True).get_by_label(option, exact=True).check()

    async def delete(self, label):
        await self.button(label).click()
        await self.button("Delete", self.dialog).click()

    async def audit(self, name):
        """Checks the view in light, in dark and at a phone's width. CONSOLE_SCREENSHOTS names a folder to see them."""
        if not await self.page.evaluate("'axe' in window"):
            await self.page.evaluate(AXE.read_text())
        assert await self.page.evaluate(SERIOUS_FINDINGS, {}) == []
        await self._screenshot(f"{name}-light")
        await self.page.emulate_media(color_scheme="dark")
        assert await self.page.evaluate(SERIOUS_FINDINGS, {"runOnly": ["color-contrast"]}) == []
        await self._screenshot(f"{name}-dark")
        await self.page.emulate_media(color_scheme="light")
        await self.page.set_viewport_size(PHONE)
        await self._screenshot(f"{name}-phone")
        assert await self.page.evaluate(TOO_WIDE) == []
        await self.page.set_viewport_size(DESKTOP)

    async def _screenshot(self, name):
        if directory := os.environ.get("CONSOLE_SCREENSHOTS"):
            await self.page.screenshot(path=Path(directory) / f"{name}.png")


async def create_agent(server, name, **fields):
    query = "mutation($input: CreateAgentInput!) { createAgent(input: $input) { agent { id } } }"
    agent = {"handle": name.lower(), "name": name, "model": f"lab:{name.lower()}"} | fields
    return (await server.data(query, input=agent))["createAgent"]["agent"]["id"]


async def create_session(server, **fields):
    query = "mutation($input: CreateSessionInput!) { createSession(input: $input) { session { id } } }"
    return (await server.data(query, input=fields))["createSession"]["session"]["id"]
