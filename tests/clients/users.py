"""A server that takes JWTs, and what its users do there without the client under test."""

import time

import jwt

SECRET = "a secret that is long enough for HS256"
ENV = {"TEST_JWT_SECRET": SECRET}
AUTH = {"auth": {"jwt": {"issuer": "tests", "audience": "chat", "secret_env": "TEST_JWT_SECRET", "role_claim": "role"}}}


def token(subject="ada", seconds=3600, role="user"):
    claims = {"iss": "tests", "aud": "chat", "sub": subject, "role": role, "exp": int(time.time()) + seconds}
    return jwt.encode(claims, SECRET)


async def create_session(client, **input):
    mutation = "mutation ($input: CreateSessionInput!) { createSession(input: $input) { session { id } } }"
    return (await client.data(mutation, input=input))["createSession"]["session"]["id"]


async def append(client, session_id, content, **input):
    mutation = "mutation ($input: AppendMessageInput!) { appendMessage(input: $input) { message { id } } }"
    input = {"sessionId": session_id, "role": "USER", "content": content, **input}
    return (await client.data(mutation, input=input))["appendMessage"]["message"]["id"]


async def append_history(client, session_id, count):
    return [await append(client, session_id, f"old {number}") for number in range(count)]


async def enqueue(client, session_id, content):
    mutation = "mutation ($input: EnqueueMessageInput!) { enqueueMessage(input: $input) { message { id } } }"
    await client.data(mutation, input={"sessionId": session_id, "content": content})


async def select(client, message_id):
    await client.data("mutation ($id: ID!) { selectMessage(id: $id) { session { id } } }", id=message_id)


async def delete(client, message_id):
    await client.data("mutation ($id: ID!) { deleteMessage(id: $id) { deletedId } }", id=message_id)


async def edit(client, message_id, content):
    mutation = "mutation ($input: UpdateMessageInput!) { updateMessage(input: $input) { message { id } } }"
    await client.data(mutation, input={"id": message_id, "content": content})
