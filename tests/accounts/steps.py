"""What an app does with credentials."""

from gql_server.testing.model import ToolCall
from tests.support.callers import new_key
from tests.support.conversation import Conversation, create_agent
from tests.support.world import create

FINISH = "mutation($url: String!) { finishSignIn(callbackUrl: $url) { credential { id owner toolServer } } }"
LIST = "query($owner: String) { credentials(owner: $owner) { id owner provider toolServer } }"
SET = "mutation($input: SetCredentialInput!) { setCredential(input: $input) { credential { id } } }"
DELETE = "mutation($id: ID!) { deleteCredential(id: $id) { deletedId } }"


async def store(client, **input):
    return await create(client, "setCredential", "credential", **input)


async def caller(server, subject=None, tenant="default"):
    """A user's client or, without a subject, an admin's."""
    return server.client((await new_key(server, "USER" if subject else "ADMIN", subject, tenant))[1])


def use_the_crm(request):
    """Calls the tool that the user names, after a sign-in if there is need, and repeats the last result."""
    wanted, last = request.last_user_text, request.messages[-1]
    if last["role"] == "tool" and last["content"] != "The user has signed in.":
        return [last["content"]]
    if wanted == "hello":
        return ["Hello."]
    return [ToolCall(wanted if wanted in request.tool_names else "sign_in_to_crm", {})]


class App:
    """A server whose one agent has the CRM."""

    async def start(self, start_server, model, section, config=None, **agent):
        model.script = use_the_crm
        self.config = {"tool_servers": {"crm": section}} | (config or {})
        self.server = await start_server(self.config)
        self.admin = await caller(self.server)
        self.agent = await create_agent(self.admin, "sales", tools=["crm"], **agent)
        return self

    async def chat(self, subject, server=None):
        return await Conversation.start(await caller(server or self.server, subject), agentIds=[self.agent])


async def asked(chat):
    [interrupt] = (await chat.when("INTERRUPTED"))["pendingInterrupts"]
    assert interrupt["kind"] == "AUTHORIZATION"
    return interrupt


async def sign_in(crm, chat, account):
    """Sends a message that needs the CRM, and follows the link."""
    await chat.send("add_note")
    callback = await crm.open_link((await asked(chat))["request"]["url"], account)
    await chat.client.data(FINISH, url=callback)
    await chat.when("COMPLETED")
    return callback
