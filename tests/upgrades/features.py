"""Gives a release data of each feature beyond plain conversations, for record_release.py."""

from datetime import UTC, datetime, timedelta

from gql_server.testing.model import HttpError, ToolCall, Usage
from gql_server.testing.waiting import eventually
from tests.support.conversation import Conversation, create_agent
from tests.support.files import picture, upload_file
from tests.support.usage import set_budget
from tests.support.world import create

MENU = b"# Menu\n\nSardines cost 9 euros."
# Nothing in it may depend on the day on which it is asked.
FEATURES = """query($base: ID!, $shop: ID!, $long: ID!) {
  knowledgeBase(id: $base) { documents(first: 5) { nodes { id title source text version status } } }
  budgets { scope owner period tokens cost }
  usage(from: "2020-01-01T00:00:00Z", groupBy: [OWNER, MODEL]) {
    owner model calls failedCalls inputTokens outputTokens cachedInputTokens cost
  }
  schedules(first: 5) { nodes {
    id content cron timeZone paused isReminder nextRunAt owner agent { id } session { id }
    ticks(first: 5) { nodes { dueAt outcome run { id } } }
  } }
  memories(owner: "bea") { id text createdAt }
  webhookDeliveries(first: 5) { nodes { id webhook event data status attempts } }
  shop: session(id: $shop) {
    instructions privateMetadata
    runs(first: 5) { nodes { usage { inputTokens outputTokens cost } modelCalls { id model purpose finishReason } } }
    messages(first: 10) { nodes {
      id content feedback { rating comment } citations { marker title text documentId }
      parts { ... on FilePart { file { id name mediaType size } } }
    } }
  }
  long: session(id: $long) { summary summarizedThroughSequence }
}"""


def features_config(model, receiver):
    return {
        "providers": {"lab": model.provider, "small": model.provider | {"context_tokens": 2_000}},
        "prices": {"lab:clerk": {"input": 1e3, "output": 2e3}},
        "webhooks": {"app": receiver.webhook("app", "run.failed")},
    }


async def use_features(admin, model):
    """Returns the ids of what it made, and the release's answer to FEATURES."""
    base = await create(admin, "createKnowledgeBase", "knowledgeBase", name="Shop")
    hours = await upload_file(admin, "hours.md", b"# Hours\n\nThe Wi-Fi is on from nine.")
    await create(admin, "putDocument", "document", knowledgeBaseId=base, source="hours.md", fileId=hours)
    await create(
        admin, "putDocument", "document", knowledgeBaseId=base, source="b", title="退货", text="退货期限是三十天。"
    )
    clerk = await create_agent(admin, "clerk", tools=["remember"], knowledgeBaseIds=[base])
    await set_budget(admin, owner="bea", period="DAY", tokens=1e6)
    await set_budget(admin, wholeTenant=True, period="MONTH", tokens=1e9)

    made = await admin.data('mutation { createApiKey(input: {role: USER, subject: "bea"}) { secret } }')
    bea = admin.client(key := made["createApiKey"]["secret"])
    shop = await Conversation.start(bea, title="Shop", agentIds=[clerk])
    await create(admin, "updateSession", "session", id=shop.id, instructions="Be kind.", privateMetadata={"tier": 2})
    files = [await upload_file(bea, "menu.md", MENU), await upload_file(bea, "dish.png", picture())]
    model.reply(ToolCall("remember", {"text": "Bea likes sardines."}), Usage(100, 10))
    model.reply(ToolCall("search_knowledge", {"query": "hours"}), Usage(120, 10))
    model.reply("From nine [1].", Usage(150, 5))
    run = await shop.ask("When do you open?", fileIds=files)
    reply = run["messages"]["nodes"][-1]["id"]
    await create(bea, "rateMessage", "message", id=reply, rating="DOWN", comment="Too late.")

    long = await Conversation.start(admin, title="Long", agentIds=[await create_agent(admin, "brief", model="small:s")])
    for number in range(10):
        await long.append("USER", f"Fact {number} ".ljust(800, "."))
        await long.append("ASSISTANT", f"Noted {number}")
    model.script = lambda request: ["Ten facts were told."]
    await long.ask("Go on.")

    # This one fires, and its run's failure is the webhook's event.
    model.script = lambda request: [HttpError(401, "No.")]
    soon = (datetime.now(UTC) + timedelta(seconds=2)).isoformat()
    await create(admin, "createSchedule", "schedule", agentId=clerk, content="Now.", runAt=soon)
    weekly = {"content": "Weekly.", "cron": "0 9 * * 1", "timeZone": "Europe/Lisbon", "sessionId": shop.id}
    paused = await create(admin, "createSchedule", "schedule", agentId=clerk, **weekly)
    await create(admin, "updateSchedule", "schedule", id=paused, paused=True)
    await create(admin, "createSchedule", "schedule", agentId=clerk, content="Later.", runAt="2999-01-01T00:00:00Z")

    variables = {"base": base, "shop": shop.id, "long": long.id}

    async def settled():
        data = await admin.data(FEATURES, **variables)
        assert [delivery["status"] for delivery in data["webhookDeliveries"]["nodes"]] == ["DELIVERED"], data
        return data

    return {"key": key, "query": FEATURES, "variables": variables, "data": await eventually(settled)}
