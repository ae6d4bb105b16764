import json

from playwright.async_api import expect
from pytest import approx

from gql_server.testing.model import Gate
from gql_server.testing.waiting import eventually
from tests.support.console import create_session
from tests.support.conversation import run_when, send

# Scrolls to the very top, waits until the rows there are measured and lie still, and notes where the first one is.
SCROLL_TO_TOP = """async (scroller) => {
    const first = () => [...scroller.querySelectorAll("article")]
        .find((row) => row.checkVisibility({ visibilityProperty: true }));
    const offset = () => first()?.getBoundingClientRect().top - scroller.getBoundingClientRect().top;
    for (let stillFrames = 0; stillFrames < 10; ) {
        scroller.scrollTop = 0;
        await new Promise(requestAnimationFrame);
        stillFrames = Math.abs(offset()) < 1 ? stillFrames + 1 : 0;
    }
    return { text: first().querySelector("p").textContent, top: first().getBoundingClientRect().top };
}"""
TEN_FRAMES = "async () => { for (let frame = 0; frame < 10; frame++) await new Promise(requestAnimationFrame); }"


def conversation(*texts):
    roles = ("user", "assistant")
    return json.dumps({"messages": [{"role": roles[n % 2], "content": text} for n, text in enumerate(texts)]})


async def import_session(server, texts):
    response = await server.http.post(
        f"{server.url}/import", content=conversation(*texts), headers={"content-type": "application/x-ndjson"}
    )
    assert json.loads(response.text.splitlines()[-1])["messages"] == len(texts)
    (session,) = (await server.data("{ sessions { nodes { id } } }"))["sessions"]["nodes"]
    return session["id"]


async def test_the_list_is_live_and_can_be_searched(console, start_server, model, tmp_path):
    server = await start_server({"files": {"roots": [tmp_path]}})
    for number in range(51):
        await create_session(server, title=f"Old {number}")
    await console.open(server.url)
    rows = console.sessions.get_by_role("listitem")
    await expect(rows).to_have_count(50)
    await console.button("Show more").click()
    await expect(rows).to_have_count(51)

    model.reply(gate := Gate(), "Lisbon is lovely in May.")
    session_id, run_id = await send(server, "Plan a trip")
    await expect(rows.first).to_contain_text("Plan a trip")
    await console.field("Status").select_option(label="Running")
    await expect(rows).to_have_count(1)
    gate.release()
    await expect(console.heading("No matches")).to_be_visible()
    await run_when(server, run_id, "COMPLETED")
    await console.field("Status").select_option(label="Any status")
    await expect(rows.first).to_contain_text("Lisbon is lovely in May.Completed")
    await console.audit("sessions")

    await console.page.keyboard.press("Control+k")
    await console.page.keyboard.type("old 50")
    await expect(rows).to_have_count(1)
    await console.field("Search sessions").fill("lisbon")
    await expect(rows).to_contain_text(["Plan a trip"])
    await console.field("Status").select_option(label="Completed")
    await console.link("Runs").press("Enter")
    await expect(console.heading("Runs")).to_be_visible()
    await console.page.go_back()
    await expect(console.field("Search sessions")).to_have_value("lisbon")
    await expect(console.field("Status")).to_have_value("COMPLETED")
    await console.field("Status").select_option(label="Any status")
    await console.field("Search sessions").fill("")
    await expect(rows).to_have_count(50)
    for key in ("ArrowDown", "ArrowDown", "ArrowUp", "Enter"):
        await console.page.keyboard.press(key)
    await expect(console.composer).to_be_focused()

    await console.button("Session settings").press("Enter")
    await console.page.keyboard.press("Escape")
    await expect(console.button("Session settings")).to_be_focused()
    await console.page.keyboard.press("Enter")
    await console.field("Title").fill("Holiday")
    await console.field("Accessible paths").fill(str(tmp_path.parent))
    await console.button("Save").click()
    await expect(console.dialog.get_by_role("alert")).to_contain_text("root")
    await console.audit("settings")
    await console.field("Accessible paths").fill(f"{tmp_path}\n\n")
    await console.button("Save").click()
    await expect(console.heading("Holiday")).to_be_visible()
    await expect(rows.first).to_contain_text("Holiday")
    stored = await server.data("query($id: ID!) { session(id: $id) { accessiblePaths } }", id=session_id)
    assert stored == {"session": {"accessiblePaths": [str(tmp_path)]}}

    await console.delete("Delete session")
    await expect(rows.first).to_contain_text("Old 50")
    await console.open(server.url, f"/sessions/{session_id}")
    await expect(console.heading("No such session")).to_be_visible()


async def test_import_and_export(console, server, tmp_path):
    lines = f"{conversation('Is it on?', 'Yes.')}\nnot json\n"
    file = {"name": "chats.jsonl", "mimeType": "application/octet-stream", "buffer": lines.encode()}
    await console.open(server.url)
    await console.button("Import sessions").click()
    await console.field("Choose or drop a file").set_input_files(file)
    await expect(console.dialog).to_contain_text("1 session imported, 0 already there, 1 left out.")
    await expect(console.dialog.get_by_role("listitem")).to_contain_text("Line 2")
    await console.audit("import")
    await console.field("Choose or drop a file").set_input_files(file)
    await expect(console.dialog).to_contain_text("0 sessions imported, 1 already there")
    held = []
    await console.page.route("**/import", lambda route: held.append(route))
    await console.field("Choose or drop a file").set_input_files(file)
    await console.button("Go on in the background").click()
    await (await eventually(lambda: held))[0].continue_()
    await expect(console.page.locator(".toast")).to_contain_text("chats.jsonl: 0 sessions imported, 1 left out. Line 2")

    await console.sessions.get_by_role("link", name="Is it on?").click()
    await console.button("Export session").click()
    await console.field("Format").select_option("openai")
    async with console.page.expect_download() as download:
        await console.button("Download").click()
    await (await download.value).save_as(tmp_path / "exported")
    assert (await download.value).suggested_filename.startswith("Is it on")
    exported = json.loads((tmp_path / "exported").read_text())
    assert exported["messages"] == json.loads(conversation("Is it on?", "Yes."))["messages"]


async def test_a_long_session_opens_at_its_end_and_pages_back_without_jumping(console, server):
    texts = [f"Message {number}." + " More words." * (number % 30) for number in range(10_000)]
    session_id = await import_session(server, texts)

    # Older pages are held back until the test has noted where it stands.
    held = []

    def relay(socket):
        upstream = socket.connect_to_server()
        socket.on_message(lambda m: held.append((upstream, m)) if "OlderMessages" in m else upstream.send(m))

    await console.page.route_web_socket("**/graphql", relay)
    await console.open(server.url, f"/sessions/{session_id}")
    await expect(console.message("Message 9999.")).to_be_in_viewport()

    for oldest in (9950, 9850, 9750):
        first = await console.transcript.evaluate(SCROLL_TO_TOP)
        assert first["text"] == texts[oldest]
        await eventually(lambda: held)
        upstream, request = held.pop()
        upstream.send(request)
        await expect(console.message(f"Message {oldest - 1}.")).to_be_visible()

        async def stayed(first=first):
            assert (await console.message(first["text"]).bounding_box())["y"] == approx(first["top"], abs=1), first
            return True

        await eventually(stayed)
        assert await console.transcript.get_by_role("article").count() < 40

    await console.button("Latest").click()
    await expect(console.message("Message 9999.")).to_be_in_viewport()
    await console.send("Still there?")
    await expect(console.message("Reply to: Still there?")).to_be_in_viewport()


async def test_tall_replies_are_followed_to_their_end_until_the_reader_scrolls_up(console, server, model):
    def paragraphs(name, count):
        return "".join(f"{name}, line {line}.\n\n" for line in range(count))

    texts = [paragraphs(f"Reply {n}", 5 + n % 7) if n % 2 else f"Question {n}" for n in range(60)]
    session_id = await import_session(server, texts)
    line = console.transcript.get_by_text
    await console.open(server.url, f"/sessions/{session_id}")
    await expect(line("Reply 59, line 7.")).to_be_in_viewport()

    model.reply(paragraphs("First", 30), second := Gate(), paragraphs("Second", 30), third := Gate(), "The end.")
    await send(server, "From another tab", sessionId=session_id)
    await expect(line("First, line 29.")).to_be_in_viewport()
    await console.transcript.hover()
    await console.page.mouse.wheel(0, -300)
    await expect(console.button("Latest")).to_be_visible()
    second.release()
    await expect(line("Second, line 29.")).to_be_visible()
    await expect(line("First, line 15.")).to_be_in_viewport()

    await console.page.mouse.wheel(0, 5000)
    await expect(console.button("Latest")).to_be_hidden()
    third.release()
    await expect(line("The end.")).to_be_in_viewport()


async def test_switching_an_alternative_early_in_a_long_chat_keeps_the_view(console, server, model):
    session_id = await import_session(server, [f"Message {number}." for number in range(130)])
    await console.open(server.url, f"/sessions/{session_id}")
    await expect(console.message("Message 129.")).to_be_in_viewport()
    first = "query($id: ID!) { session(id: $id) { messages(first: 22) { nodes { id } } } }"
    reply = (await server.data(first, id=session_id))["session"]["messages"]["nodes"][-1]
    model.reply("Another way.")
    await server.data("mutation($id: ID!) { regenerateMessage(id: $id) { run { id } } }", id=reply["id"])
    await expect(console.message("Another way.")).to_be_in_viewport()
    await expect(console.button("Previous alternative")).to_be_enabled()

    question = console.message("Message 20.")
    for button, shown, scroll in (("Previous", "Message 21.", 0), ("Next", "Another way.", 300)):
        await console.transcript.evaluate("(scroller, by) => scroller.scrollBy(0, by)", scroll)
        before = await question.bounding_box()
        await console.button(f"{button} alternative").press("Enter")
        await expect(console.message(shown)).to_be_in_viewport()
        await console.page.evaluate(TEN_FRAMES)
        assert await question.bounding_box() == approx(before, abs=1)


async def test_a_search_hit_opens_the_transcript_at_its_message(console, server):
    page = console.page
    texts = [f"Message {number}." + (" A needle." if 300 <= number < 330 else "") for number in range(2000)]
    session_id = await import_session(server, texts)
    read = []
    page.on("websocket", lambda socket: socket.on("framereceived", lambda frame: read.append(frame)))
    await console.open(server.url)
    await console.field("Search sessions").fill("needle")
    hits = console.sessions.get_by_role("link", name="needle")
    await console.field("Status").select_option(label="Failed")
    await expect(console.heading("No matches")).to_be_visible()
    await console.field("Status").select_option(label="Any status")
    await expect(hits).to_have_count(20)
    await console.button("Show more messages").click()
    await expect(hits).to_have_count(30)
    await hits.last.click()
    marked = console.transcript.locator("[aria-current]")
    await expect(marked).to_have_text("Message 300. A needle.")
    await expect(marked).to_be_in_viewport()
    await console.audit("hit")
    await page.reload()
    await expect(marked).to_be_in_viewport()
    address = page.url

    # An edit outlasts its row, and scrolling on reads the next page and no more.
    await console.button("Edit", marked).click()
    await console.field("Edited message").fill("Changed my mind")
    await console.transcript.focus()

    async def reaches_the_next_page():
        await console.transcript.evaluate("(scroller) => scroller.scrollBy(0, 600)")
        return await console.message("Message 410.").count()

    await eventually(reaches_the_next_page)
    await expect(marked).to_have_count(0)
    assert "Message 1000." not in "".join(read)
    await console.button("Latest").click()
    await expect(console.message("Message 1999.")).to_be_in_viewport()
    await page.goto(address)
    await expect(console.field("Edited message")).to_have_value("Changed my mind")
    await console.button("Resend").click()
    await expect(console.message("Reply to: Changed my mind")).to_be_visible()

    await page.reload()
    await expect(page.get_by_text("This message is on another branch")).to_be_visible()
    await console.button("Switch to this branch").click()
    await expect(marked).to_be_in_viewport()
    await console.open(server.url, f"/sessions/{session_id}/messages/{session_id}")
    await expect(page.get_by_role("alert")).to_contain_text("no such message")
