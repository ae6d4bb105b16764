"""Import and export over HTTP."""

import json
from dataclasses import dataclass

NDJSON = {"Content-Type": "application/x-ndjson"}


def jsonl(*values):
    """Bytes stand for a line as it is."""
    return b"".join((value if isinstance(value, bytes) else json.dumps(value).encode()) + b"\n" for value in values)


def parse_lines(content):
    return [json.loads(line) for line in content.splitlines()]


@dataclass
class Report:
    lines: list

    @property
    def counts(self):
        """Imported, skipped and failed."""
        done = self.lines[-1]
        assert done["type"] == "done", done
        return done["imported"], done["skipped"], done["failed"]

    def of(self, type):
        return [(line["line"], line["message"]) for line in self.lines if line["type"] == type]


async def upload(client, content, **params):
    response = await client.http.post("/import", content=content, headers=NDJSON, params=params)
    assert response.status_code == 200, response.text
    return Report(parse_lines(response.content))


async def download(client, **params):
    response = await client.http.get("/export", params=params)
    assert response.status_code == 200, response.text
    return parse_lines(response.content)
