"""A shop's site with the manual's examples on it, and a customer's view of the widget there."""

import os
import re
from pathlib import Path

from aiohttp import web
from playwright.async_api import expect

from gql_server.testing.waiting import eventually
from tests.clients.users import token
from tests.support.console import AXE, SERIOUS_FINDINGS

MANUAL = (Path(__file__).parents[2] / "docs/widget.md").read_text()
MANUAL_HOST = "127.0.0.1:8000"
ONE_LINE, WITH_TOKEN, FINISH_SIGN_IN = re.findall(r"```html\n(.*?)```", MANUAL, re.DOTALL)
SCRIPT, THEME, POLICY = (re.search(f"```{kind}\n(.*?)\n```", MANUAL, re.DOTALL)[1] for kind in ("js", "css", "text"))
DESKTOP = {"width": 1000, "height": 800}
PHONE = {"width": 360, "height": 700}
PAGE = """<!doctype html><html lang="en"><meta name="viewport" content="width=device-width"><title>Shop</title>
<link rel="stylesheet" href="/site.css"><main><h1>Shop</h1>{}</main>"""
PLAIN_STYLES = "html { color-scheme: light dark; font-family: system-ui } main { max-width: 640px; margin: auto }"
# The transform would tie a fixed element to `main`.
RUDE_STYLES = """html { font-size: 40px } main { transform: scale(1); overflow: hidden; height: 50px }
* { color: red !important; font: italic 30px/3 serif !important; letter-spacing: 4px !important; margin: 9px !important;
    text-transform: uppercase !important; --accent: red !important }
button, div, dialog, textarea { display: none !important } gql-chat::before { content: "!" }"""
SET_TOKEN_AGAIN = "(chat) => { chat.token = chat.token }"
TOO_WIDE = "(panel) => [panel, ...panel.children].some((each) => each.scrollWidth > each.clientWidth)"


class Shop:
    """`user` is who is signed in, and `body` and `styles` are what its pages hold."""

    def __init__(self):
        self.server = None
        self.user = None
        self.token_seconds = 3600
        self.body = ONE_LINE
        self.styles = PLAIN_STYLES
        self.app = web.Application()
        self.app.router.add_get("/{path:.*}", self._answer)

    def _for_server(self, example):
        return example.replace(MANUAL_HOST, self.server.url.removeprefix("http://"))

    async def _answer(self, request):
        match request.path:
            case "/api/chat-token":
                if self.user is None:
                    return web.Response(status=401)
                return web.json_response({"token": token(self.user, self.token_seconds)})
            case "/chat.js":
                return web.Response(text=SCRIPT, content_type="text/javascript")
            case "/site.css":
                return web.Response(text=self.styles, content_type="text/css")
        allowed = self._for_server(POLICY).replace("-src", "-src 'self'")
        policy = f"default-src 'none'; style-src 'self'; require-trusted-types-for 'script'; {allowed}"
        body = FINISH_SIGN_IN if request.path.startswith("/signed-in") else self.body
        page = PAGE.format(self._for_server(body))
        return web.Response(text=page, content_type="text/html", headers={"Content-Security-Policy": policy})


class Widget:
    def __init__(self, page):
        self.page = page
        self.errors, self.requests = [], []
        self.panel = page.locator("gql-chat .panel")
        self.log = page.get_by_role("log")
        self.alert = page.get_by_role("alert")
        self.box = page.get_by_role("textbox", name="Message", exact=True)
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("console", self._note)
        page.on("request", lambda request: self.requests.append(request.url))

    def _note(self, message):
        if message.type == "error" and "status of 401" not in message.text:
            self.errors.append(message.text)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    async def send(self, text):
        await self.box.fill(text)
        await self.box.press("Enter")

    async def shows(self, text):
        await expect(self.log).to_contain_text(text)

    async def complains(self, text):
        """Expects this error in the browser's console."""
        await eventually(lambda: any(text in error for error in self.errors))
        self.errors[:] = [error for error in self.errors if text not in error]

    async def is_empty(self):
        await expect(self.log.locator(".said")).to_have_count(1)  # the greeting
        await expect(self.box).to_have_value("")

    async def audit(self, name):
        """Checks the view in light, in dark and at a phone's width. WIDGET_SCREENSHOTS names a folder to see them."""
        await self.page.evaluate(AXE.read_text())
        for view, scheme, size in [("light", "light", DESKTOP), ("dark", "dark", DESKTOP), ("phone", "light", PHONE)]:
            await self.page.emulate_media(color_scheme=scheme)
            await self.page.set_viewport_size(size)
            assert await self.page.evaluate(SERIOUS_FINDINGS, {"preload": False}) == []
            assert not await self.panel.evaluate(TOO_WIDE)
            if folder := os.environ.get("WIDGET_SCREENSHOTS"):
                await self.page.screenshot(path=f"{folder}/widget-{name}-{view}.png", caret="initial")
        await self.page.set_viewport_size(DESKTOP)
