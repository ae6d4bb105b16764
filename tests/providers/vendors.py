"""A local server in the place of a vendor's API."""

import asyncio
import json

from starlette.responses import StreamingResponse

from tests.providers.streams import request

URL_VARIABLES = {"anthropic": "ANTHROPIC_BASE_URL", "openai": "OPENAI_BASE_URL", "google": "GOOGLE_GEMINI_BASE_URL"}
URL_VARIABLES["groq"] = "GROQ_BASE_URL"
MODELS = {"anthropic": "claude-scripted", "openai": "gpt-5-scripted", "google": "gemini-scripted"}


class Vendor:
    def __init__(self):
        self.bodies = []
        self.reply = None
        self.hung_up = asyncio.Event()

    async def answer(self, http):
        self.bodies.append(await http.json())
        if not isinstance(self.reply, list):
            return self.reply
        return StreamingResponse(self._events(), media_type="text/event-stream")

    async def _events(self):
        for event in self.reply:
            if isinstance(event, float):
                await asyncio.sleep(event)
                continue
            if event == "stall":
                try:
                    await asyncio.Future()
                finally:
                    self.hung_up.set()
            name = f"event: {event['type']}\n" if "type" in event else ""
            yield f"{name}data: {json.dumps(event)}\n\n"

    def stream(self, *history, **fields):
        return self.provider.stream(request(*history, model=self.model, **fields))
