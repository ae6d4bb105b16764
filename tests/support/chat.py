"""The shortest way to a reply."""

from tests.support.waiting import eventually

ENQUEUE = "mutation($input: EnqueueMessageInput!) { enqueueMessage(input: $input) { session { id } run { id } } }"


async def send(client, content, **input):
    """Returns the ids of the session and the run."""
    payload = (await client.data(ENQUEUE, input={"content": content, **input}))["enqueueMessage"]
    return payload["session"]["id"], payload["run"]["id"]


async def run_reaches(client, run_id, status):
    async def check():
        run = (await client.data("query($id: ID!) { run(id: $id) { status error { message } } }", id=run_id))["run"]
        assert run["status"] == status, run
        return True

    await eventually(check)


async def transcript(client, session_id):
    data = await client.data("query($id: ID!) { session(id: $id) { messages { nodes { content } } } }", id=session_id)
    return [message["content"] for message in data["session"]["messages"]["nodes"]]


async def ask(client, content, **input):
    """Returns the reply's text."""
    session_id, run_id = await send(client, content, **input)
    await run_reaches(client, run_id, "COMPLETED")
    return (await transcript(client, session_id))[-1]
