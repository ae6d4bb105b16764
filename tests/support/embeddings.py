"""A scripted embedding model behind OpenAI's protocol, and knowledge bases to try it on."""

import random

from aiohttp import web

from gql_server.testing.waiting import eventually
from tests.support.world import create

SEARCH = "query($base: ID!, $query: String!) { searchKnowledge(knowledgeBaseIds: [$base], query: $query) { text } }"
REFUNDS, SHIPPING = "Refunds reach your card within five days.", "Parcels ship from Oslo."
MONEY_BACK = "can I get my money back"


class Embeddings:
    """OpenAI's /embeddings, for a model that knows one thing: that money means refunds."""

    def __init__(self):
        self.status = 200
        self.inputs = []
        # Gives the status and the message with which to refuse these inputs, or None.
        self.refusal = lambda inputs: None

    async def handle(self, request):
        body = await request.json()
        assert body.keys() == {"model", "input"}
        assert all(isinstance(text, str) and text for text in body["input"])
        if request.headers.get("authorization") != "Bearer key" or self.status != 200:
            return web.json_response({"error": {"message": "no"}}, status=max(self.status, 401))
        if refusal := self.refusal(body["input"]):
            return web.json_response({"error": {"message": refusal[1]}}, status=refusal[0])
        self.inputs += body["input"]
        data = [{"index": n, "embedding": self._vector(body["model"], text)} for n, text in enumerate(body["input"])]
        return web.json_response({"object": "list", "data": data[::-1]})

    def _vector(self, model, text):
        rng = random.Random("refunds" if "money" in text or "Refunds" in text else text)
        return [rng.gauss(0, 1) for _ in range(int(model))]


async def fill(server, *texts):
    base = await create(server, "createKnowledgeBase", "knowledgeBase", name="Help")
    for text in texts:
        await create(server, "putDocument", "document", knowledgeBaseId=base, source=text[:50], title="-", text=text)
    return base


async def found(server, base, query):
    return [hit["text"] for hit in (await server.data(SEARCH, base=base, query=query))["searchKnowledge"]]


async def all_are(server, base, status, error=None):
    async def check():
        query = "query($id: ID!) { knowledgeBase(id: $id) { documents { nodes { status error } } } }"
        documents = (await server.data(query, id=base))["knowledgeBase"]["documents"]["nodes"]
        assert {(document["status"], document["error"]) for document in documents} == {(status, error)}
        return True

    await eventually(check, timeout=100)
