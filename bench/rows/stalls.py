"""The largest input of each kind that the default limits allow, and how long another tenant waits meanwhile."""

import asyncio
import random
from base64 import b64encode
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import aiohttp
import orjson

from bench import servers
from bench.clients import HOST
from bench.data import Store, create_store
from bench.lab import Lab
from bench.prober import probing
from bench.report import Cell, Report, expect
from gql_server.base.config import Limits, Runs

LIMITS, RUNS = Limits(), Runs()
# What a request's JSON may add to its text.
MARGIN = 2_000
LONG_SESSION = 50
TARGET_MS = 100
CHEAP = "{ viewer { role } }"

_ENGLISH = "the customer asked for a refund of order 1234 and fetchUserProfile answered with status ok"
_FRENCH = "l'été dernier le client a déjà demandé où était passé son très cher colis 🙂"


def ascii_text(rng: random.Random) -> str:
    return " ".join(rng.choice(_ENGLISH.split()) if n % 4 else f"w{rng.randrange(2_000)}" for n in range(60_000))


def other_text(rng: random.Random) -> str:
    """French, Chinese and emoji: the dearest to index, and the widest in memory."""
    chinese = ["".join(chr(rng.randrange(0x4E00, 0x9FA5)) for _ in range(6)) for _ in range(500)]
    return " ".join(rng.choice(_FRENCH.split()) if n % 4 else rng.choice(chinese) for n in range(40_000))


class Sender:
    """An admin who sends text of one alphabet. Its steps build on each other."""

    def __init__(self, http: aiohttp.ClientSession, store: Store, sample: str, shrink: int) -> None:
        self._http, self._store, self._sample, self._shrink = http, store, sample.encode(), shrink
        self._megabyte = self.text(LIMITS.message_bytes)

    def text(self, size: int) -> str:
        size //= self._shrink
        return (self._sample * (size // len(self._sample) + 1))[:size].decode(errors="ignore")

    async def send(self, path: str, status: int = 200, **options: Any) -> bytes:
        async with self._http.request("POST" if "data" in options else "GET", path, **options) as response:
            body = await response.read()
        expect(response.status, status, f"the status of {path}, with {body[:300]!r}")
        return body

    async def post(self, path: str, body: Any) -> bytes:
        return await self.send(path, data=orjson.dumps(body), headers={"Content-Type": "application/json"})

    async def graphql(self, query: str, **variables: Any) -> Any:
        """The value of the last root field."""
        response = orjson.loads(await self.post("/graphql", {"query": query, "variables": variables}))
        expect(response.get("errors"), None, "errors")
        return list(response["data"].values())[-1]

    async def mutate(self, name: str, result: str, /, **input: Any) -> str:
        """The id of that object in the payload."""
        query = f"mutation($in: {name[0].upper()}{name[1:]}Input!) {{ {name}(input: $in) {{ {result} {{ id }} }} }}"
        id: str = (await self.graphql(query, **{"in": input}))[result]["id"]
        return id

    async def wait(self, run: str, status: str = "COMPLETED") -> None:
        query = "query($id: ID!) { run(id: $id) { status error { message } } }"
        while (now := await self.graphql(query, id=run))["status"] in ("QUEUED", "RUNNING"):
            await asyncio.sleep(0.05)
        expect(now, {"status": status, "error": None}, "the run")

    async def append_many(self, session: str, count: int, content: str) -> str:
        """In one request, each as a variable of its own. Returns the id of the last."""
        declared = ", ".join(f"$m{n}: AppendMessageInput!" for n in range(count))
        fields = " ".join(f"m{n}: appendMessage(input: $m{n}) {{ message {{ id }} }}" for n in range(count))
        inputs = {f"m{n}": {"sessionId": session, "role": "USER", "content": content} for n in range(count)}
        id: str = (await self.graphql(f"mutation({declared}) {{ {fields} }}", **inputs))["message"]["id"]
        return id

    async def message(self) -> None:
        await self.wait(await self.mutate("enqueueMessage", "run", content=self._megabyte))

    async def long_appends(self) -> None:
        self.session = await self.mutate("createSession", "session")
        for _ in range(LONG_SESSION // 5):
            self.last = await self.append_many(self.session, 5, self._megabyte)

    async def many_appends(self) -> None:
        content = self.text((LIMITS.request_bytes - 20 * MARGIN) // LIMITS.query_aliases)
        await self.append_many(await self.mutate("createSession", "session"), LIMITS.query_aliases, content)

    async def edit(self) -> None:
        await self.mutate("updateMessage", "message", id=self.last, content=self._megabyte[::-1])

    async def parts(self) -> None:
        session, parts = await self.mutate("createSession", "session"), [{"text": self.text(16) or "a"}] * 8_000
        await self.mutate("appendMessage", "message", sessionId=session, role="ASSISTANT", parts=parts)

    async def fork(self) -> None:
        await self.mutate("forkSession", "session", messageId=self.last)

    async def page(self, copies: int) -> None:
        fields = " ".join(f"copy{n}: content" for n in range(copies))
        query = f'{{ session(id: "{self.session}") {{ messages(first: {LONG_SESSION}) {{ nodes {{ {fields} }} }} }} }}'
        body = await self.post("/graphql", {"query": query})
        expect(len(body) > LONG_SESSION * copies * len(self._megabyte.encode()), True, f"a whole page: {body[:300]!r}")

    async def prompt(self) -> None:
        await self.wait(await self.mutate("enqueueMessage", "run", sessionId=self.session, content=self._megabyte))

    async def export(self, format: str) -> None:
        self.exported = await self.send("/export", params={"session": self.session, "format": format})
        expect(len(self.exported) > LONG_SESSION * len(self._megabyte), True, "a whole export")

    async def import_line(self) -> None:
        count = LIMITS.import_line_bytes // LIMITS.message_bytes - 1
        messages = [{"role": ("user", "assistant")[n % 2], "content": self._megabyte} for n in range(count)]
        line = aiohttp.BytesPayload(orjson.dumps({"messages": messages}), content_type="application/x-ndjson")
        outcome = orjson.loads((await self.send("/import", data=line)).splitlines()[-1])
        expect((outcome["type"], outcome["messages"]), ("done", count), "the import")

    async def reply(self) -> None:
        chunk = self.text(4_000 * self._shrink).strip()
        count = (RUNS.reply_bytes // self._shrink - MARGIN) // len(chunk.encode())
        await self.wait(run := await self.mutate("enqueueMessage", "run", content=f"repeat {count} {chunk}"))
        read = await self.graphql("query($id: ID!) { run(id: $id) { messages { nodes { content } } } }", id=run)
        expect(read["messages"]["nodes"][-1]["content"] == chunk * count, True, "a whole reply")

    async def tool_result(self) -> None:
        run = await self.mutate("enqueueMessage", "run", content="call fetch", clientTools=[{"name": "fetch"}])
        await self.wait(run, "INTERRUPTED")
        (asked,) = (await self.graphql("query($id: ID!) { run(id: $id) { interrupts { id } } }", id=run))["interrupts"]
        rows = self.text(LIMITS.message_bytes // 2).split()
        await self.mutate("resolveInterrupt", "interrupt", id=asked["id"], response=rows)
        await self.wait(run)

    async def document(self) -> None:
        self.base = await self.mutate("createKnowledgeBase", "knowledgeBase", name="Manuals")
        text = self.text(LIMITS.document_bytes)
        self.stored = await self.mutate("createDocument", "document", knowledgeBaseId=self.base, title="All", text=text)

    async def delete_document(self) -> None:
        await self.graphql("mutation($id: ID!) { deleteDocument(id: $id) { deletedId } }", id=self.stored)

    async def upload(self) -> None:
        form, content = aiohttp.FormData(), self.text(LIMITS.file_bytes).encode()
        form.add_field("file", content, filename="notes.txt")
        id = orjson.loads(await self.send("/files", 201, data=form))["id"]
        url = (await self.graphql("query($id: ID!) { node(id: $id) { ... on File { url } } }", id=id))["url"]
        expect(await self.send(url) == content, True, "a whole download")

    async def search(self) -> None:
        text = self._megabyte[: LIMITS.search_characters]
        found = await self.graphql("query($text: String!) { messages(search: $text) { nodes { id } } }", text=text)
        expect(bool(found["nodes"]), True, "a hit")

    async def literal(self) -> None:
        literal = orjson.dumps(self.text(LIMITS.query_characters - MARGIN)).decode()
        await self.graphql(f"mutation {{ createSession(input: {{goal: {literal}}}) {{ session {{ id }} }} }}")

    async def tokens(self) -> None:
        """Each list item is a token."""
        items = orjson.dumps(self._megabyte.split()[: LIMITS.query_tokens - 100]).decode()
        await self.graphql(f"{{ sessions(metadata: {{words: {items}}}) {{ totalCount }} }}")

    async def fields(self) -> None:
        node = "{ nodes { id title goal owner status createdAt lastMessage { id role state } agents { id name } } }"
        aliases = " ".join(f"a{n}: sessions(first: 1) {node}" for n in range(LIMITS.query_aliases))
        await self.graphql(f"# {self.session}\n{{ {aliases} }}")

    async def metadata(self) -> None:
        await self.mutate("createSession", "session", metadata={"words": self.text(LIMITS.metadata_bytes // 2).split()})

    async def variables(self) -> None:
        """It is refused for its size, but only once it has been read."""
        query = "mutation($words: JSON) { createSession(input: {metadata: $words}) { session { id } } }"
        words = self.text(LIMITS.request_bytes * 2 // 3).split()
        refusal = orjson.loads(await self.post("/graphql", {"query": query, "variables": {"words": words}}))
        expect(refusal["errors"][0]["extensions"]["code"], "LIMIT_EXCEEDED", "the refusal")

    async def chat_history(self) -> None:
        content = self.text(LIMITS.request_bytes // 500 - 100)
        messages = [{"role": ("user", "assistant")[n % 2], "content": content} for n in range(498)]
        messages.append({"role": "user", "content": "instant"})
        await self.post("/v1/chat/completions", {"model": await self._handle(), "messages": messages})

    async def chat_file(self) -> None:
        data = b64encode(self.text((LIMITS.request_bytes - 10 * MARGIN) * 3 // 4).encode()).decode()
        file = {"type": "file", "mediaType": "text/plain", "url": f"data:text/plain;base64,{data}"}
        message = {"id": "1", "role": "user", "parts": [{"type": "text", "text": self._megabyte[:6_000]}, file]}
        chat = (await self.graphql("mutation { createSession(input: {}) { session { id } } }"))["session"]["id"]
        events = await self.post(f"/chat/{await self._handle()}", {"id": chat, "messages": [message]})
        expect(b"text-delta" in events, True, f"a reply: {events[:300]!r}")

    async def _handle(self) -> str:
        handle: str = (await self.graphql(f'{{ agent(id: "{self._store.agent_id}") {{ handle }} }}'))["handle"]
        return handle

    def kinds(self) -> dict[str, Callable[[], Awaitable[None]]]:
        return {
            "a message, and its turn": self.message,
            f"{LONG_SESSION} such messages, five to a request": self.long_appends,
            "100 messages in one request": self.many_appends,
            "an edit": self.edit,
            "a message of 8,000 parts": self.parts,
            f"a fork of the {LONG_SESSION}": self.fork,
            "a page of them": partial(self.page, 1),
            "that page with each text five times": partial(self.page, 5),
            "a turn after them": self.prompt,
            "their export": partial(self.export, "gql-server"),
            "their export for OpenAI": partial(self.export, "openai"),
            "an imported line": self.import_line,
            "a reply, and reading it": self.reply,
            "a client tool's result": self.tool_result,
            "a document": self.document,
            "deleting it": self.delete_document,
            "an upload, and its download": self.upload,
            "a search": self.search,
            "a query of one long literal": self.literal,
            "a query of many tokens": self.tokens,
            "a query of many fields": self.fields,
            "metadata": self.metadata,
            "variables of many short values": self.variables,
            "a chat request's history": self.chat_history,
            "a chat request's file": self.chat_file,
        }


async def longest_stalls(lab: Lab) -> Report:
    report = Report("The longest wait of another tenant's cheap request, beside the largest input of each kind")
    store = await create_store(lab)
    server = await servers.product(lab, store, await servers.scripted_model(lab))
    rows: dict[str, dict[str, Cell]] = {}
    longest = 0.0
    headers, stranger = {"Authorization": f"Bearer {store.admin_key}"}, store.users[1]
    async with (
        aiohttp.ClientSession(f"http://{HOST}:{server.port}", headers=headers) as http,
        probing(server.port, server.processes[0].pid, stranger.key, CHEAP) as prober,
    ):
        for alphabet, make_text in {"ASCII": ascii_text, "other": other_text}.items():
            sender = Sender(http, store, make_text(random.Random(1)), lab.size(1, 20))
            for kind, send in sender.kinds().items():
                await prober.waits()
                await send()
                waits = await prober.waits()
                longest = max(longest, *waits.latencies)
                row = rows.setdefault(kind, {"": kind})
                row[f"{alphabet}: longest wait ms"] = max(waits.latencies) * 1e3
                row[f"{alphabet}: server CPU in one wait, ms"] = round(waits.most_server_cpu * 1e3)
    report.results += rows.values()
    report.target("the longest wait of all, ms", longest * 1e3, "at most", TARGET_MS)
    return report
