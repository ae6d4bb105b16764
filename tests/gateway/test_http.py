"""What the graphql-http audit leaves out."""

import json

from tests.gateway.operations import REPLIES, VIEWER, code_of

CREATE = "mutation { createSession(input: {}) { session { id } } }"
JSON = {"Content-Type": "application/json"}
URQL_ACCEPT = "application/graphql-response+json, application/json, text/event-stream, multipart/mixed"


async def test_no_mutation_by_get_or_by_what_a_form_can_send(server):
    for accept in ("*/*", "text/event-stream", "multipart/mixed"):
        response = await server.http.get("/graphql", params={"query": CREATE}, headers={"Accept": accept})
        assert response.status_code == 405
    for media_type in (
        "text/plain",
        "application/x-www-form-urlencoded",
        "multipart/form-data",
        "text/plain; x=application/json",
    ):
        body = json.dumps({"query": CREATE})
        response = await server.http.post("/graphql", content=body, headers={"Content-Type": media_type})
        assert response.status_code == 415
    assert await server.data("{ sessions { totalCount } }") == {"sessions": {"totalCount": 0}}


async def test_a_broken_request_is_told_why(server):
    for body, cause in [
        (b"", "not valid JSON"),
        (b'{"query": "\xff"}', "not valid JSON"),
        (b'[{"query": "{ __typename }"}]', "one JSON object"),
        (b'{"query": null}', "needs `query`"),
        (b'{"query": "{ __typename }", "variables": []}', "`variables` must be an object"),
    ]:
        response = await server.http.post("/graphql", content=body, headers=JSON)
        assert (response.status_code, code_of(response.json())) == (400, "BAD_USER_INPUT")
        assert cause in response.json()["errors"][0]["message"]
    for query_string in ("query=%ff", "query={__typename}&variables={", ""):
        response = await server.http.get(f"/graphql?{query_string}")
        assert (response.status_code, code_of(response.json())) == (400, "BAD_USER_INPUT")
    assert (await server.http.put("/graphql")).status_code == 405
    assert (await server.http.get("/graphql", headers={"Accept": "image/png"})).status_code == 406


async def test_a_body_saved_by_a_windows_editor_works(server):
    body = b'\xef\xbb\xbf{\r\n"query": "{ __typename }"\r\n}\r\n'
    response = await server.http.post("/graphql", content=body, headers={"Content-Type": "Application/JSON"})
    assert response.json() == {"data": {"__typename": "Query"}}


async def test_the_media_type_follows_accept(server):
    for accept, media_type in [
        (URQL_ACCEPT, "application/graphql-response+json"),
        ("application/graphql-response+json;q=0.5, application/json", "application/json"),
        ("application/graphql-response+json;q=0, */*;q=nonsense", "application/json"),
        ("text/event-stream", "text/event-stream"),
        ("text/html,application/xhtml+xml,*/*;q=0.8", "text/html"),
    ]:
        response = await server.http.get("/graphql", params={"query": VIEWER}, headers={"Accept": accept})
        assert response.headers["content-type"].partition(";")[0] == media_type


async def test_a_subscription_over_plain_http_says_what_it_needs(server):
    assert "WebSocket" in (await server.error(REPLIES))["message"]
