"""The bucket, the embedder and the tool server of the chaos test, their outages, and what must hold after them."""

import asyncio
import random
from collections import Counter
from functools import partial
from types import SimpleNamespace

from aiohttp import web
from aiohttp.test_utils import TestServer as HttpServer

from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually
from tests.chaos.actors import persist
from tests.support import ledger
from tests.support.bucket import Store, environment_for
from tests.support.embeddings import Embeddings
from tests.support.places import places_with

PUT_DOCUMENT = """mutation($base: ID!, $source: String!) {
  putDocument(input: {knowledgeBaseId: $base, source: $source, title: "Leaflet", text: $source}) { __typename }
}"""
ERASE = "mutation($owner: String!) { eraseOwner(owner: $owner) { sessions } }"


class Service:
    """An HTTP service that can refuse its requests, cut them off, or keep them waiting."""

    def __init__(self, handle):
        self.fault = None
        self.spoilt_requests = 0
        self._handle = handle

    async def start(self, stack):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._answer)
        return str((await stack.enter_async_context(HttpServer(app))).make_url("")).rstrip("/")

    async def _answer(self, request):
        self.spoilt_requests += bool(self.fault)
        while self.fault == "stall":
            await asyncio.sleep(0.1)
        if self.fault == "drop" and request.transport:
            request.transport.abort()
        return web.Response(status=503) if self.fault else await self._handle(request)


class Outages:
    def __init__(self, ledger_path):
        self.store = Store()
        self.bucket, self.embedder = Service(self.store.handle), Service(Embeddings().handle)
        self.done = Counter()
        self._ledger_path = ledger_path

    async def start(self, stack, config):
        """Adds the services to the configuration, and returns the environment that goes with it."""
        url = await self.embedder.start(stack)
        config["providers"]["vectors"] = {"kind": "openai", "base_url": url, "api_key_env": "EMBEDDING_KEY"}
        config["knowledge"] = {"embedding_model": "vectors:8"}
        config["uploads"] = {"bucket": "s3://files"}
        config["tool_servers"] = {"ledger": ledger.tool_server(self._ledger_path)}
        in_background = {"tools": {"record": {"background": True}}}
        config["tool_servers"]["slow_ledger"] = ledger.tool_server(self._ledger_path, 1.5) | in_background
        return environment_for(await self.bucket.start(stack)) | {"EMBEDDING_KEY": "key"}

    async def inject(self, seed, until):
        rng = random.Random(seed)
        deck = [
            (f"{name}_{fault}", partial(setattr, service, "fault", fault), partial(setattr, service, "fault", None))
            for name, service in (("bucket", self.bucket), ("embedder", self.embedder))
            for fault in ("refuse", "drop", "stall")
        ]
        switch = ledger.breakdown_switch(self._ledger_path)
        deck += [("tool_server_crash", switch.touch, switch.unlink)] * 2
        while not (until() and self.done):
            for name, spoil, mend in rng.sample(deck, len(deck)):
                await asyncio.sleep(rng.uniform(0.5, 1.5))
                spoil()
                await asyncio.sleep(rng.uniform(1.5, 3))
                mend()
                self.done[name] += 1

    async def assert_all_recovered(self, url):
        assert await sql(url, "SELECT status, error FROM documents WHERE status <> 'READY'") == []
        [(passages, vectors)] = await sql(
            url, "SELECT (SELECT count(*) FROM passages), (SELECT count(*) FROM passage_vectors)"
        )
        assert passages == vectors > 1
        assert await sql(url, "SELECT kind, error FROM jobs WHERE kind LIKE 'embed%'") == []
        assert self.embedder.spoilt_requests
        return True

    async def assert_erasure_outlasts_the_bucket(self, url, server, owners, texts):
        """The owners are erased while the bucket refuses. Once it is back, neither it nor a table has their texts."""
        assert self.store.objects
        self.bucket.fault, before = "refuse", self.bucket.spoilt_requests
        for owner in owners:
            await server.data(ERASE, owner=owner)
        await eventually(lambda: self.bucket.spoilt_requests > before, 60)
        self.bucket.fault = None

        async def is_purged():
            await sql(url, "UPDATE files SET purge_at = now()")  # saves the minute's pause after a failure
            assert (await sql(url, "SELECT id FROM files"), self.store.objects) == ([], {})
            assert await places_with(SimpleNamespace(fetch=partial(sql, url)), *texts) == set()
            return True

        await eventually(is_purged, 120)


async def add_documents(seed, servers, base, until):
    rng, number = random.Random(seed), 0
    while not until():
        number += 1
        await persist(rng, servers, partial(_put_document, base, f"Leaflet number {number}"))
        await asyncio.sleep(0.7)


async def _put_document(base, source, server):
    response = await server.execute(PUT_DOCUMENT, base=base, source=source)
    codes = {error["extensions"]["code"] for error in response.get("errors", ())}
    assert codes <= {"UNAVAILABLE"}, codes
    return "UNAVAILABLE" if codes else "PUT"
