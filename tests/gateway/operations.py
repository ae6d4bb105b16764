VIEWER = "{ viewer { tenant subject role } }"
REPLIES = "subscription($after: String) { agentMessage(roles: [USER], after: $after) { cursor message { content } } }"
EVENTS = """subscription($id: ID!, $after: String) { sessionEvents(sessionId: $id, after: $after) { __typename } }"""
APPEND = """mutation($id: ID!, $content: String!) {
  appendMessage(input: {sessionId: $id, role: USER, content: $content}) { message { id } } }"""
DELETE_SESSION = "mutation($id: ID!) { deleteSession(id: $id) { deletedId } }"


async def new_session(client):
    return (await client.data("mutation { createSession(input: {}) { session { id } } }"))["createSession"]["session"][
        "id"
    ]


async def say(client, session, content):
    await client.data(APPEND, id=session, content=content)


def code_of(result):
    return result["errors"][0]["extensions"]["code"]
