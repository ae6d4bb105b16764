import strawberry

from gql_server import create_app
from tests.support.callers import new_key
from tests.support.conversation import Conversation, create_agent


@strawberry.type
class Extra:
    @strawberry.field
    def copy(self) -> str:
        return self.content


async def test_an_apps_own_field_gets_the_content_that_the_caller_is_shown(serve_app, make_settings, users, model):
    server = await serve_app(create_app(make_settings(require_auth=True), message_fields=Extra))
    staff, [ada] = server.client((await new_key(server))[1]), await users(server, "ada")
    chat = await Conversation.start(ada, agentIds=[await create_agent(staff, handle) for handle in ("clerk", "back")])
    model.reply("Wait. [@back: check it]")
    reply = (await chat.ask("go"))["messages"]["nodes"][-1]
    query = "query($id: ID!) { message(id: $id) { copy } }"
    found = [(await client.data(query, id=reply["id"]))["message"]["copy"] for client in (ada, staff)]
    assert found == ["Wait. [@back]", "Wait. [@back: check it]"]
