"""Usage: python ask.py URL TOKEN QUESTION. Prints the reply as it streams, then the stored transcript."""

import asyncio
import sys
from collections.abc import AsyncIterator
from uuid import uuid4

from gql_client import Client, EnqueueMessageInput, MessageState, Role, RunStatus
from gql_client.events import EventsSessionEventsMessageChanged as MessageChanged
from gql_client.events import EventsSessionEventsMessageDelta as MessageDelta
from gql_client.events import EventsSessionEventsRunChanged as RunChanged


async def reply_so_far(client: Client, session_id: str, after: str) -> AsyncIterator[str]:
    """The reply's whole text, after each event. Some of it comes in deltas, some with a changed message."""
    content, revision, text_parts = "", 0, set[str]()
    async for result in client.events(session_id, after):
        match result.session_events:
            case MessageChanged(message=message) if message.role == Role.ASSISTANT:
                content, revision = message.content, message.revision
                text_parts = {part.id for part in message.parts if part.typename__ == "TextPart"}
                if message.state == MessageState.COMPLETE:
                    break
            case MessageDelta() as delta if delta.revision == revision + 1:
                revision = delta.revision
                content += delta.text if delta.part_id in text_parts else ""
            case RunChanged(run=run) if run.status in (RunStatus.FAILED, RunStatus.ABORTED):
                raise RuntimeError(run.error.message if run.error else "The run was cancelled.")
        yield content
    yield content


async def ask(url: str, token: str, question: str) -> None:
    credential = {"Authorization": f"Bearer {token}"}
    ws_url = url.replace("http", "ws", 1)
    async with Client(url, headers=credential, ws_url=ws_url, ws_connection_init_payload=credential) as client:
        session = (await client.start_session()).create_session.session
        await client.send(EnqueueMessageInput(id=str(uuid4()), sessionId=session.id, content=question))

        # The cursor is from before the question, so subscribing only now misses nothing.
        printed = ""
        async for content in reply_so_far(client, session.id, session.event_cursor):
            print(content.removeprefix(printed), end="", flush=True)
            printed = content
        print()

        if stored := (await client.transcript(session.id)).session:
            for message in stored.messages.nodes:
                print(f"{message.created_at:%H:%M} {message.role.value}: {message.content}")


if __name__ == "__main__":
    asyncio.run(ask(*sys.argv[1:]))
