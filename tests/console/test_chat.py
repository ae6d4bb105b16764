import json

from playwright.async_api import expect

from gql_server.testing.model import Gate, HttpError, Reasoning
from gql_server.testing.waiting import eventually
from tests.support.console import PHONE, create_session
from tests.support.conversation import Conversation, send

CODE = "```python\ndef retry(times):\n    return 2 ** times\n```"


async def open_chat(console, server):
    session_id = await create_session(server)
    await console.open(server.url, f"/sessions/{session_id}")
    return session_id


async def test_a_reply_streams_as_markdown_and_goes_on_after_a_reload(console, server, model):
    before_reload, after_reload = Gate(), Gate()
    model.reply(
        Reasoning("Think of backoff."), "Use **back", "off**:\n\n", before_reload, CODE, after_reload, "\nDone."
    )
    await console.open(server.url)
    await expect(console.heading("No sessions yet")).to_be_visible()
    await console.audit("new-session")

    await console.send("How do I retry?")
    reply = console.message("Use backoff")
    await expect(reply.locator(".markdown strong")).to_have_text("backoff")
    await expect(console.sessions.get_by_role("link", name="How do I retry?")).to_contain_text("Running")
    await expect(reply).not_to_contain_text("Think of backoff.")

    await console.page.reload()
    await expect(reply).to_be_visible()
    before_reload.release()
    await expect(reply.locator("pre .hljs-keyword")).to_have_text(["def", "return"])
    after_reload.release()
    await expect(console.button("Regenerate")).to_be_enabled()
    await expect(reply.locator(".markdown p")).to_have_text(["Use backoff:", "Done."])
    await expect(console.transcript.get_by_role("article")).to_have_count(2)

    await console.button("Reasoning").click()
    await expect(reply).to_contain_text("Think of backoff.")
    await console.audit("chat")
    await console.page.set_viewport_size(PHONE)
    await console.page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    await expect(console.button("Latest")).to_be_hidden()


async def test_queued_messages_stop_and_retry(console, server, model):
    model.reply("Half an answer", Gate())
    session_id = await open_chat(console, server)
    await expect(console.heading("Nothing said yet")).to_be_visible()
    await console.send("first")
    await expect(console.message("Half an answer")).to_be_visible()
    await console.send("secnod")
    await console.send("never mind")
    queue = console.page.get_by_role("list", name="Queued messages").get_by_role("listitem")
    await expect(queue).to_contain_text(["secnod", "never mind"])
    await console.audit("queue")

    await console.button("Withdraw", queue.last).click()
    await expect(queue).to_have_count(1)
    await console.button("Edit", queue).click()
    await console.field("Edited message").fill("second")
    await console.page.keyboard.press("Enter")
    await expect(console.field("Edited message")).to_be_hidden()
    await expect(queue).to_contain_text(["second"])

    model.reply(HttpError(400, "The model is misspelt"))
    await console.button("Stop").click()
    await expect(console.message("Half an answer")).to_contain_text("Stopped")
    await expect(console.transcript.get_by_role("alert")).to_contain_text("The model is misspelt")
    await expect(queue).to_have_count(0)
    await console.page.reload()
    await expect(console.transcript.get_by_role("alert")).to_contain_text("PROVIDER_REJECTED")
    await console.audit("failure")

    await console.button("Retry").click()
    await expect(console.message("Reply to: second")).to_be_visible()
    await expect(console.transcript.get_by_role("alert")).to_have_count(0)
    assert await Conversation(server, session_id).contents() == [
        "first",
        "Half an answer",
        "second",
        "Reply to: second",
    ]


async def test_regenerate_edit_alternatives_and_fork(console, server, model):
    messages = console.transcript.get_by_role("article")
    model.reply("Red")
    model.reply("Blue")
    session_id = await open_chat(console, server)
    await console.send("A colour?")
    await console.button("Regenerate", console.message("Red")).click()
    await expect(messages).to_contain_text(["A colour?", "Blue"])
    await expect(messages.last).to_contain_text("2 / 2")
    await console.send("Why?")
    await expect(messages).to_contain_text(["A colour?", "Blue", "Why?", "Reply to: Why?"])

    await console.button("Previous alternative").click()
    await expect(console.message("Red")).to_contain_text("1 / 2")
    await expect(messages).to_have_count(2)
    await console.button("Next alternative").click()
    await expect(messages).to_contain_text(["A colour?", "Blue", "Why?", "Reply to: Why?"])

    await console.button("Edit", messages.first).click()
    await console.field("Edited message").fill("A fruit?")
    await console.button("Resend").click()
    await expect(console.message("Reply to: A fruit?")).to_be_visible()
    await expect(messages).to_have_count(2)
    await expect(messages.first).to_contain_text("2 / 2")

    await console.button("Fork from here", messages.first).click()
    await expect(messages).to_have_count(1)
    assert session_id not in console.page.url

    await console.composer.fill("Not sent yet")
    await console.page.go_back()
    await expect(messages).to_contain_text(["A fruit?", "Reply to: A fruit?"])
    await expect(console.composer).to_be_empty()
    await console.page.go_forward()
    await expect(console.composer).to_have_value("Not sent yet")
    rows = console.sessions.get_by_role("listitem")
    await expect(rows).to_have_count(2)
    await expect(rows.get_by_role("link", name="Fork of")).to_have_attribute("aria-current", "page")
    await console.link("Fork: see original").click()
    await expect(messages).to_have_count(2)
    assert session_id in console.page.url
    await expect(console.link("Fork: see original")).to_have_count(0)


async def test_model_and_user_text_stays_text(console, server, model):
    markup = "<img src=x onerror=\"document.title='ran'\"><b>bold</b>"
    # The image points at the test's own model server, which is another origin than the console's.
    model.reply(f"{markup}\n\n[script](javascript:alert(1)) [page]({model.base_url}) ![chart]({model.base_url}/c.png)")
    await open_chat(console, server)
    await console.send(markup)
    reply = console.message("chart")
    await expect(reply).to_contain_text(markup)
    await expect(console.transcript.get_by_role("article", name="You")).to_have_text(markup)
    await expect(console.page.locator("main img, main b")).to_have_count(0)
    await expect(reply.get_by_role("link")).to_have_text(["page", "chart"])

    await console.page.evaluate("document.head.appendChild(document.createElement('script')).text = 'window.ran = 1'")
    await eventually(lambda: console.errors)
    assert "script-src 'self'" in console.errors.pop()
    assert await console.page.evaluate("window.ran") is None


async def test_line_breaks_show_and_text_too_deep_to_parse_shows_plain(console, server, model):
    deep = ">" * 8000 + " stuck"
    model.reply("Roses\nare  \nred")
    model.reply(deep)
    await open_chat(console, server)
    await console.send("A poem")
    poem = console.message("Roses").locator(".markdown p")
    await expect(poem).to_contain_text("red")
    assert await poem.inner_text() == "Roses\nare\nred"
    await console.send("Again")
    await expect(console.transcript.locator(".markdown").last).to_have_text(deep)
    await expect(console.composer).to_be_visible()


async def test_a_message_that_fails_after_leaving_its_session_is_kept(console, server):
    held = []
    await open_chat(console, server)
    await console.page.route("**/graphql", lambda route: held.append(route))
    await console.send("Do not lose me")
    await eventually(lambda: held)
    await console.link("Runs").click()
    await expect(console.composer).to_be_hidden()
    await held[0].fulfill(json={"errors": [{"message": "Too many messages."}]})
    await expect(console.page.get_by_text("Too many messages.")).to_be_visible()
    await console.page.go_back()
    await expect(console.composer).to_have_value("Do not lose me")

    await console.composer.press("Enter")
    await eventually(lambda: held[1:])
    await held[1].fulfill(status=413, content_type="text/html", body="<h1>413 Request Entity Too Large</h1>")
    await expect(console.page.get_by_text("This is larger than the server takes.")).to_be_visible()
    await expect(console.composer).to_have_value("Do not lose me")
    # The browser itself logs the refusal.
    console.errors[:] = [error for error in console.errors if "413" not in error]


async def test_two_quick_messages_on_a_slow_network_show_in_order_and_make_one_session(console, server):
    held = []
    await console.open(server.url)
    await console.page.route("**/graphql", lambda route: held.append(route), times=1)
    await console.send("one")
    await console.send("two")
    await expect(console.page.get_by_role("article")).to_have_text(["one", "two"])
    await console.composer.fill("still typing")
    await (await eventually(lambda: held))[0].continue_()
    await expect(console.transcript.get_by_role("article")).to_contain_text(["one", "to: one", "two", "to: two"])
    await expect(console.composer).to_have_value("still typing")
    assert await server.data("{ sessions { totalCount } }") == {"sessions": {"totalCount": 1}}


async def test_a_cursor_that_the_server_refuses_leads_to_a_fresh_read(console, server):
    spoiled = set()

    def relay(socket):
        upstream = socket.connect_to_server()

        def forward(text):
            frame = json.loads(text)
            name = frame.get("payload", {}).get("operationName")
            if name in {"ChatEvents", "SessionListEvents"} - spoiled:
                spoiled.add(name)
                frame["payload"]["variables"]["after"] = "unknown"
            upstream.send(json.dumps(frame))

        socket.on_message(forward)

    await console.page.route_web_socket("**/graphql", relay)
    session_id = await open_chat(console, server)
    await eventually(lambda: len(spoiled) == 2)
    await send(server, "Anyone?", sessionId=session_id)
    await expect(console.message("Reply to: Anyone?")).to_be_visible()
    await expect(console.sessions).to_contain_text("Reply to: Anyone?")
