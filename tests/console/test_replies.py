"""Files, citations, ratings, and what the chat says about how a reply came to be."""

from datetime import timedelta

from playwright.async_api import expect

from gql_server.base.clock import database_time
from gql_server.catalog.auth.keys import create_key
from gql_server.testing.model import Finish, Gate, HttpError, ToolCall
from gql_server.testing.waiting import eventually
from tests.runs import test_pending_calls as pending
from tests.support.console import create_agent, create_session
from tests.support.conversation import Conversation, mutate, send
from tests.support.files import picture
from tests.support.world import create

HAND_OVER = """(element, [type, name]) => {
    const data = new DataTransfer();
    data.items.add(new File([`The text of ${name}`], name, { type: "text/plain" }));
    const options = { bubbles: true, cancelable: true };
    // Firefox's constructor takes no clipboardData.
    const event = type === "paste"
        ? Object.defineProperty(new ClipboardEvent(type, options), "clipboardData", { value: data })
        : new DragEvent(type, { dataTransfer: data, ...options });
    element.dispatchEvent(event);
}"""


async def test_files_are_picked_pasted_dropped_and_previewed(console, start_server, model, monkeypatch):
    server = await start_server({"limits": {"file_bytes": 2000}})
    page = console.page
    await console.open(server.url)
    async with page.expect_file_chooser() as chooser:
        await console.button("Attach files").click()
    await (await chooser.value).set_files(
        [
            {"name": "plan.png", "mimeType": "image/png", "buffer": picture((40, 20))},
            {"name": "huge.txt", "mimeType": "text/plain", "buffer": b"x" * 3000},
        ]
    )
    await console.composer.evaluate(HAND_OVER, ["paste", "pasted.txt"])
    await console.heading("New session").evaluate(HAND_OVER, ["drop", "dropped.txt"])
    attached = page.get_by_role("list", name="Attached files").get_by_role("listitem")
    await console.send("Read these")
    await expect(page.locator(".toast")).to_contain_text("huge.txt")
    await expect(attached).to_contain_text(["plan.png", "huge.txt", "pasted.txt", "dropped.txt"])
    await expect(attached.locator("img")).to_have_js_property("naturalWidth", 40)
    await console.audit("attached")

    await console.button("Remove huge.txt").click()
    await console.composer.press("Enter")
    await expect(console.message("Reply to:")).to_be_visible()
    for name in ("pasted.txt", "dropped.txt"):
        assert f"The text of {name}" in str(model.requests[-1].messages)
    await expect(attached).to_have_count(0)
    await console.audit("files")

    # The picture's URL expires between the read of its message and its own.
    held = []
    await page.route("**/files/*", lambda route: held.append(route), times=1)
    await page.reload()
    await eventually(lambda: held)
    monkeypatch.setattr("gql_server.catalog.files.urls.database_time", lambda: database_time() + timedelta(days=1))
    assert (await server.http.get(held[0].request.url)).status_code == 403
    await held[0].continue_()
    await expect(console.transcript.locator("img")).to_have_js_property("naturalWidth", 40)

    await console.transcript.get_by_role("button", name="plan.png").click()
    await expect(console.dialog.get_by_alt_text("plan.png")).to_have_js_property("naturalWidth", 40)
    await page.keyboard.press("Escape")
    await console.transcript.get_by_role("button", name="pasted.txt").click()
    async with page.expect_download() as download:
        await console.link("Download").click()
    assert (await download.value).suggested_filename == "pasted.txt"
    # The browser itself logs the refusals.
    console.errors[:] = [error for error in console.errors if "413" not in error and "403" not in error]


async def test_citations_ratings_cuts_fallbacks_and_text_as_written(console, server, model):
    base = await create(server, "createKnowledgeBase", "knowledgeBase", name="Help")
    document = {"title": "Refunds", "text": "Refunds take a week.", "source": "handbook.md"}
    await create(server, "createDocument", "document", knowledgeBaseId=base, **document)
    agent = await create_agent(server, "Help", knowledgeBaseIds=[base], fallbackModels=["lab:spare"])
    model.reply(HttpError(429, retry_after=600))
    model.reply(ToolCall("search_knowledge", {"query": "refunds"}))
    hebrew = "שלום"
    model.reply(f"A week [1], or 5~10 and 20~30 days [7].\n\n{hebrew}!\n\nAnd", Finish("length"))
    session_id, _ = await send(server, "How long?", agentId=agent)
    await console.open(server.url, f"/sessions/{session_id}")
    reply = console.message("A week")
    await expect(reply).to_contain_text("A week [1], or 5~10 and 20~30 days [7].")
    await expect(reply).to_contain_text("Answered by lab:spare, a fallback")
    await expect(reply).to_contain_text("Cut short")
    starts_on_the_right = """(line) => {
        const text = document.createRange();
        text.selectNodeContents(line);
        return Math.abs(text.getBoundingClientRect().right - line.getBoundingClientRect().right) < 2;
    }"""
    assert await reply.get_by_text(hebrew).evaluate(starts_on_the_right)

    await console.button("Source 1").click()
    await expect(console.dialog).to_contain_text("Refunds take a week.From handbook.md")
    await expect(console.button("Source 7")).to_have_count(0)
    await console.page.keyboard.press("Escape")
    await console.button("Bad reply").click()
    await console.button("Say why").click()
    await console.field("Comment").fill("It stops early")
    await console.button("Save").click()
    await expect(reply.locator("p.task")).to_have_text("It stops early")
    rated = "{ messages(rating: DOWN) { nodes { feedback { comment } } } }"
    assert (await server.data(rated))["messages"]["nodes"] == [{"feedback": {"comment": "It stops early"}}]
    await console.audit("reply")
    await console.button("Bad reply").click()
    await expect(console.button("Bad reply")).to_have_attribute("aria-pressed", "false")
    assert (await server.data(rated))["messages"]["nodes"] == []

    model.reply("that is all.")
    await console.button("Continue").click()
    await expect(console.message("that is all.")).to_be_visible()
    await expect(console.button("Continue")).to_have_count(0)


async def test_steering_the_summary_and_a_wait_for_the_next_attempt(console, start_server, model):
    server = await start_server({"providers": {"lab": model.provider | {"context_tokens": 1000}}})
    chat = await Conversation.start(server)
    for number in range(10):
        await chat.append("USER", f"Question {number}" + " and so on" * 30)
        await chat.append("ASSISTANT", f"Answer {number}")
    gate = Gate()

    def script(request):
        text = request.last_user_text
        if request.turns[-1][1].startswith("<label:conversation>"):
            return ["They asked ten things."]
        scripted = {
            "Go on": ["Looking.", gate, ToolCall("missing")],
            "More": [HttpError(429, "Slow down", retry_after=600)],
        }
        return scripted.get(text, [f"Reply to: {text}"])

    model.script = script
    await console.open(server.url, f"/sessions/{chat.id}")
    await console.send("Go on")
    await expect(console.message("Looking.")).to_be_visible()
    await console.composer.fill("In French")
    await console.button("Steer").click()
    await expect(console.page.get_by_role("list", name="Queued messages")).to_contain_text("In French")
    gate.release()
    await expect(console.message("Reply to: In French")).to_be_visible()
    steered, steering = (await server.data("{ runs { nodes { id joinedRun { id } } } }"))["runs"]["nodes"]
    assert steering["joinedRun"] == {"id": steered["id"]}
    assert (await Conversation(server, chat.id).contents())[-3:] == ["Looking.", "In French", "Reply to: In French"]

    await console.button("The agent sees a summary in place of everything above").click()
    await expect(console.transcript).to_contain_text("They asked ten things.")
    await console.send("More")
    await expect(console.transcript.get_by_role("alert")).to_contain_text("Slow down")
    await expect(console.transcript.get_by_role("alert")).to_contain_text("Next attempt")
    await expect(console.transcript).not_to_contain_text("is working")
    await console.audit("summary")


async def test_a_user_sees_a_staff_approval_as_waiting_and_no_retry_for_a_deleted_agent(console, start_server, model):
    server = await start_server(require_auth=True)
    admin = server.client((await create_key(server.backend.db, "default", "ADMIN"))[1])
    _, secret = await create_key(server.backend.db, "default", "USER", "ada")
    agent = await create_agent(admin, "Clerk", tools=["list_files"], staffApprovalTools=["list_files"])
    session_id = await create_session(admin, owner="ada", agentIds=[agent])
    model.reply(ToolCall("list_files", {"path": "."}))
    await console.open(server.url, f"/sessions/{session_id}")
    await console.field("API key").fill(secret)
    await console.button("Sign in").click()
    await console.send("Look it up")
    await expect(console.page.get_by_text("Clerk needs their approval to run list_files.")).to_be_visible()
    await expect(console.transcript).to_contain_text("Clerk is waiting for staff")
    await expect(console.button("Approve")).to_have_count(0)
    await console.audit("for-staff")

    await admin.data("mutation($id: ID!) { deleteAgent(id: $id) { deletedId } }", id=agent)
    await expect(console.transcript).to_contain_text("This reply was stopped.")
    await expect(console.button("Retry")).to_have_count(0)

    await expect(console.button("Edit")).to_be_enabled()
    await mutate(admin, "takeOverSession", session_id)
    await create(admin, "appendMessage", "message", sessionId=session_id, role="ASSISTANT", content="I will look.")
    await mutate(admin, "handBackSession", session_id)
    await create(admin, "appendMessage", "message", sessionId=session_id, role="USER", content="Thanks")
    await expect(console.button("Edit", console.message("Thanks"))).to_be_enabled()
    await expect(console.button("Edit", console.message("Look it up"))).to_be_disabled()
    await expect(console.button("Regenerate", console.message("I will look."))).to_be_disabled()


async def test_a_background_call_shows_its_progress_and_can_be_cancelled(console, start_server, model):
    pending.work.__init__()
    model.script = pending.assistant
    server = await start_server({"tools": pending.TOOLS})
    chat = await pending.start_chat(server)
    await console.open(server.url, f"/sessions/{chat.id}")
    await chat.send("report 1")
    reply = console.page.get_by_role("article", name="Clerk")
    for shown in ("Pending", "Reading the ledger · 50%"):
        await expect(reply).to_contain_text(shown)
    await console.audit("pending call")
    await reply.hover()
    await console.button("Cancel pending calls").click()
    await expect(reply).to_contain_text("Stopped")
