"""Usage: python ask.py URL TOKEN QUESTION. Prints the reply as it streams, then the stored transcript."""

import asyncio
import sys
from uuid import uuid4

from gql_client import Client, EnqueueMessageInput, RunStatus
from gql_client.events import EventsSessionEventsMessageDelta, EventsSessionEventsRunChanged


async def ask(url: str, token: str, question: str) -> None:
    credential = {"Authorization": f"Bearer {token}"}
    ws_url = url.replace("http", "ws", 1)
    async with Client(url, headers=credential, ws_url=ws_url, ws_connection_init_payload=credential) as client:
        session = (await client.start_session()).create_session.session
        await client.send(EnqueueMessageInput(id=str(uuid4()), sessionId=session.id, content=question))

        # The cursor is from before the question, so subscribing after it misses nothing.
        async for result in client.events(session.id, session.event_cursor):
            match result.session_events:
                case EventsSessionEventsMessageDelta(text=text):
                    print(text, end="", flush=True)
                case EventsSessionEventsRunChanged(run=run) if run.error:
                    sys.exit(run.error.message)
                case EventsSessionEventsRunChanged(run=run) if run.status in (RunStatus.COMPLETED, RunStatus.ABORTED):
                    break

        print()
        if stored := (await client.transcript(session.id)).session:
            for message in stored.messages.nodes:
                print(f"{message.created_at:%H:%M} {message.role.value}: {message.content}")


if __name__ == "__main__":
    asyncio.run(ask(*sys.argv[1:]))
