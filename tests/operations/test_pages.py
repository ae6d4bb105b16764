import io
import re
import tarfile
from pathlib import Path

import pytest
from graphql import build_schema, parse, validate
from playwright.async_api import expect

from gql_server.catalog.auth.keys import create_key
from gql_server.server.api.schema import schema
from gql_server.server.ops.pages import STATIC
from gql_server.testing.model import Gate


@pytest.mark.parametrize("path", ["/", "/graphql"])
async def test_a_page_is_never_cached_and_its_assets_are_for_good(server, path):
    page = await server.http.get(path, headers={"Accept": "text/html"})
    assert page.headers["cache-control"] == "no-cache"
    assert "default-src 'none'; script-src 'self';" in page.headers["content-security-policy"]
    script = re.search(r'src="\./(\S+\.js)"', page.text)[1]
    compressed = await server.http.get(script)
    plain = await server.http.get(script, headers={"Accept-Encoding": "identity"})
    assert (compressed.headers["content-encoding"], plain.headers.get("content-encoding")) == ("gzip", None)
    assert compressed.content == plain.content == next(STATIC.glob(f"*/{script}")).read_bytes()
    assert "immutable" in compressed.headers["cache-control"]


@pytest.mark.parametrize("path", ["/assets/missing.js", "/assets/%2e%2e", "/assets/..%2findex.html", "/assets/%00"])
async def test_only_built_assets_are_served(server, path):
    assert (await server.http.get(path)).status_code == 404


async def test_the_client_package_is_served_without_a_key(start_server):
    server = await start_server(require_auth=True)
    response = await server.http.get("/client.tgz")
    assert (response.status_code, response.headers["cache-control"]) == (200, "no-cache")
    with tarfile.open(fileobj=io.BytesIO(response.content)) as package:
        assert {"package/dist/index.js", "package/dist/react.d.ts"} <= set(package.getnames())


async def test_the_widget_is_small_and_any_page_may_load_it(server):
    from_tag = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "no-cors"}
    response = await server.http.get("/widget.js", headers=from_tag)
    assert response.content == (STATIC / "widget/widget.js").read_bytes()
    assert response.headers["content-type"] == "text/javascript; charset=utf-8"
    assert response.headers["access-control-allow-origin"] == "*"
    assert response.headers["cache-control"] == "public, max-age=300"
    assert int(response.headers["content-length"]) < 60_000
    for etag, status in [(response.headers["etag"], 304), ('W/"older"', 200)]:
        assert (await server.http.get("/widget.js", headers={"If-None-Match": etag})).status_code == status


@pytest.mark.parametrize("with_key", [False, True])
async def test_graphiql_runs_its_examples_and_streams_a_reply(spawn, backend, model, page, with_key):
    model.reply("Streamed", gate := Gate(), "Reply")
    server = await spawn("serve", *["--require-auth"] * with_key)
    key = with_key and (await create_key(backend.db, "default", "ADMIN"))[1]
    urls, errors = [], []
    page.on("request", lambda request: urls.append(request.url))
    page.on("pageerror", lambda error: errors.append(error.message))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    await page.goto(server.graphql_url)
    result = page.get_by_label("Result Window")

    without_key = {"Send", "Watch", "Stream"} if key else set()

    async def run(tab):
        await page.get_by_label("Select active operation").get_by_role("button", name=tab).click()
        await expect(page.get_by_label("Operation Editor")).to_contain_text(
            re.compile(rf"(mutation|subscription)\s{tab}"), timeout=30_000
        )
        if tab in without_key:
            without_key.remove(tab)
            await page.get_by_label("Variables and Headers").get_by_text("Headers", exact=True).click()
            await page.locator(".graphiql-editor-tool .monaco-editor:visible").click()
            await page.keyboard.insert_text(f'{{"Authorization": "Bearer {key}"}}')
        await page.get_by_role("button", name="Run operation").click()

    await run("Send")
    await gate.reached()
    await run("Watch")
    await expect(result).to_contain_text('"Streamed"', timeout=30_000)
    gate.release()
    await expect(result).to_contain_text('"StreamedReply"', timeout=30_000)

    client = server.client(key or None)
    [session] = (await client.data("{ sessions { nodes { id } } }"))["sessions"]["nodes"]
    await client.data("mutation($id: ID!) { deleteSession(id: $id) { deletedId } }", id=session["id"])
    model.reply(gate := Gate(), "AfterDeletion")
    await run("Send")
    await expect(result).to_contain_text('"eventCursor"', timeout=30_000)
    gate.release()
    await run("Stream")
    await expect(result).to_contain_text('"AfterDeletion"', timeout=30_000)
    assert [url for url in urls if not url.startswith((server.url, "data:", "blob:"))] == []
    assert [error for error in errors if not (with_key and "401" in error)] == []


def test_every_example_fits_the_schema():
    built = build_schema(schema.as_str())
    examples = sorted((Path(__file__).parents[2] / "web/graphiql/src/examples").iterdir())
    assert [validate(built, parse(example.read_text())) for example in examples] == [[]] * 5
