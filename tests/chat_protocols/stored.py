"""What GraphQL shows of the chats that the tests hold through other protocols."""

from tests.support.conversation import Conversation


async def sessions(client):
    """Oldest first."""
    nodes = (await client.data("{ sessions(orderBy: CREATED) { nodes { id } } }"))["sessions"]["nodes"]
    return [Conversation(client, node["id"]) for node in reversed(nodes)]


async def only_session(client):
    [session] = await sessions(client)
    return session
