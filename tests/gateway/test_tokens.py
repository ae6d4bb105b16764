import asyncio
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from gql_server.base.config import Jwt
from gql_server.base.errors import StartupError, Unauthenticated, Unavailable
from gql_server.base.scope import Scope
from gql_server.catalog.auth.jwks import FETCHES_PER_MINUTE, REFRESH_SECONDS, KeySet
from gql_server.catalog.auth.tokens import TokenVerifier
from gql_server.testing.waiting import eventually
from tests.gateway.operations import REPLIES, VIEWER, new_session, say
from tests.support.callers import JWT_CONFIG, SECRET, claims, token

SIGNERS = {
    "rsa": (rsa.generate_private_key(65537, 2048), "RS256"),
    "ec": (ec.generate_private_key(ec.SECP256R1()), "ES256"),
}


def public_jwk(name):
    key, algorithm = SIGNERS[name]
    return jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True) | {"kid": name, "use": "sig"}


def signed(name, payload):
    return jwt.encode(payload, *SIGNERS[name], headers={"kid": name})


@pytest.fixture
def issuer():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            issuer.fetches += 1
            issuer.answering.wait()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(issuer.body or (json.dumps({"keys": issuer.keys}).encode() if issuer.keys else b"<html>"))

    with HTTPServer(("127.0.0.1", 0), Handler) as issuer:
        issuer.url = f"http://127.0.0.1:{issuer.server_port}/jwks.json"
        issuer.keys, issuer.fetches, issuer.answering = [public_jwk("rsa")], 0, threading.Event()
        issuer.body = None
        issuer.answering.set()
        threading.Thread(target=issuer.serve_forever, args=[0.01]).start()
        yield issuer
        issuer.answering.set()
        issuer.shutdown()


@pytest.mark.parametrize(
    ("signer", "config", "payload", "scope"),
    [
        pytest.param(
            "rsa",
            {"audience": "https://api.example", "tenant_claim": "org_id", "role_claim": "https://app.example/roles"},
            {
                "sub": "auth0|64f1",
                "aud": ["https://api.example", "https://issuer.example/userinfo"],
                "org_id": "org_9",
                "https://app.example/roles": ["editor", "admin"],
            },
            Scope("org_9", "auth0|64f1", True),
            id="Auth0",
        ),
        pytest.param(
            "rsa",
            {"audience": "https://app.example", "audience_claim": "azp", "tenant_claim": "o.id", "role_claim": "o.rol"},
            {"sub": "user_2a", "aud": None, "azp": "https://app.example", "o": {"id": "org_2b", "rol": "admin"}},
            Scope("org_2b", "user_2a", True),
            id="Clerk",
        ),
        pytest.param(
            "ec",
            {"audience": "authenticated", "tenant_claim": "app_metadata.tenant", "role_claim": "app_metadata.role"},
            {"aud": "authenticated", "app_metadata": {"tenant": 42}, "user_metadata": {"role": "admin"}},
            Scope("42", "ada", False),
            id="Supabase",
        ),
        pytest.param(
            "rsa",
            {"tenant_claim": "organization", "role_claim": "resource_access.app.example.roles"},
            {
                "aud": ["agents", "account"],
                "organization": ["acme"],
                "resource_access": {"app": {"roles": []}, "app.example": {"roles": ["admin"]}},
            },
            Scope("acme", "ada", True),
            id="Keycloak",
        ),
        pytest.param("rsa", {"role_claim": "admin"}, {"admin": True}, Scope("default", "ada", True), id="Firebase"),
        pytest.param("rsa", {"role_claim": "admin"}, {"admin": 1}, Scope("default", "ada", False), id="not true"),
        pytest.param(
            "rsa",
            {"allow_anonymous": True},
            {"is_anonymous": True, "sts": "active"},
            Scope("default", "ada", False),
            id="guest",
        ),
        pytest.param("rsa", {}, {"role": "admin"}, Scope("default", "ada", False), id="no claims configured"),
        pytest.param("rsa", {"role_claim": "role"}, {"role": "not-admin"}, Scope("default", "ada", False), id="role"),
    ],
)
async def test_the_tokens_of_identity_providers(issuer, signer, config, payload, scope):
    encryption_key = public_jwk("rsa") | {"kid": "enc", "use": "enc", "alg": "RSA-OAEP"}
    issuer.keys = [encryption_key, public_jwk("rsa"), public_jwk("ec")]
    verifier = TokenVerifier(
        Jwt(**{"issuer": JWT_CONFIG["issuer"], "audience": "agents"} | config, jwks_url=issuer.url)
    )
    # The issuer's clock is a little ahead of ours.
    now = int(time.time()) + 20
    assert await verifier.verify(signed(signer, claims(**payload, iat=now, nbf=now, exp=now))) == (scope, now)


async def test_a_bad_token_is_refused_with_its_cause(start_jwt_server):
    server = await start_jwt_server()
    assert await server.error_code(VIEWER) == "UNAUTHENTICATED"
    for bad, cause in [
        (token(exp=time.time() - 1), "expired"),
        (token(exp=None), "lacks the claim exp"),
        (token(exp=float("inf")), "well-formed"),
        (token(exp=[]), "well-formed"),
        (token(nbf=time.time() + 600), "not valid yet"),
        (token(iss="https://issuer.example.org"), "issuer"),
        (token(iss=None), "lacks the claim iss"),
        (token(aud="agents-2"), "audience"),
        (token(aud=None), "audience"),
        (token(sts="pending"), "pending"),
        (token(sub=None), "claim sub"),
        (token(sub=""), "claim sub"),
        (token(sub="a\x00"), "claim sub"),
        (token(tenant="\ud800"), "claim tenant"),
        (token(tenant=["a", "b"]), "claim tenant"),
        (token(tenant=True), "claim tenant"),
        (jwt.encode(claims(), SECRET.upper()), "signature"),
        (jwt.encode(claims(), None, "none"), "signature"),
        (signed("rsa", claims()), "signature"),
        ("a.b.c", "well-formed"),
    ]:
        error = await server.client(bad).error(VIEWER)
        assert error["extensions"]["code"] == "UNAUTHENTICATED"
        assert cause in error["message"]
    await server.client(token(exp=10**30)).subscribe(REPLIES)


async def test_a_new_tenant_gets_its_default_agent_once(start_jwt_server):
    server = await start_jwt_server()
    clients = [server.client(token(sub=f"user {number}")) for number in range(5)]
    answers = await asyncio.gather(*(client.data("{ agents { nodes { handle } } }") for client in clients))
    assert answers == [{"agents": {"nodes": [{"handle": "default"}]}}] * 5


async def test_expiry_closes_a_socket_and_a_resume_loses_nothing(start_jwt_server):
    server = await start_jwt_server()
    lasting = server.client(token())
    session = await new_session(lasting)
    cursor = (await lasting.data("{ agentMessageCursor }"))["agentMessageCursor"]
    brief = server.client(token(exp=time.time() + 3))
    subscription = await brief.subscribe(REPLIES, after=cursor)
    assert await subscription.frame() == {"type": "closed", "code": 4403}
    assert "expired" in (await brief.error(VIEWER))["message"]
    await say(lasting, session, "while away")
    assert (await (await lasting.subscribe(REPLIES, after=cursor)).next())["message"]["content"] == "while away"


async def test_no_data_follows_expiry_even_before_the_timer_fires(start_jwt_server, monkeypatch):
    server = await start_jwt_server()
    subscription = await server.client(token(exp=time.time() + 600)).subscribe(REPLIES)
    lasting = server.client(token())
    session = await new_session(lasting)
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 601)
    await say(lasting, session, "too late")
    assert await subscription.frame() == {"type": "closed", "code": 4403}


async def test_keys_rotate_while_the_server_runs(start_server, issuer):
    server = await start_server({"auth": {"jwt": JWT_CONFIG | {"secret_env": None, "jwks_url": issuer.url}}})
    assert await server.client(signed("rsa", claims())).data(VIEWER)
    assert await server.client(signed("ec", claims())).error_code(VIEWER) == "UNAUTHENTICATED"
    issuer.keys = [public_jwk("ec")]
    assert await server.client(signed("ec", claims())).data(VIEWER)
    assert await server.client(signed("rsa", claims())).error_code(VIEWER) == "UNAUTHENTICATED"


async def test_the_key_decides_the_algorithm(issuer):
    issuer.keys.append(jwt.get_algorithm_by_name("HS256").to_jwk(SECRET, as_dict=True) | {"kid": "published"})
    verifier = TokenVerifier(Jwt(**JWT_CONFIG | {"secret_env": None, "jwks_url": issuer.url}))
    for key_id, key, algorithm in [("rsa", SECRET, "HS256"), ("rsa", None, "none"), ("published", SECRET, "HS256")]:
        with pytest.raises(Unauthenticated):
            await verifier.verify(jwt.encode(claims(), key, algorithm, headers={"kid": key_id}))


async def test_unknown_key_ids_cannot_flood_the_issuer(issuer):
    key_set = KeySet(issuer.url, clock=lambda: 0)
    await asyncio.gather(*(key_set.key_for("rsa") for _ in range(20)))
    assert issuer.fetches == 1
    for number in range(50):
        with pytest.raises(Unauthenticated):
            await key_set.key_for(str(number))
    assert issuer.fetches == FETCHES_PER_MINUTE


async def test_a_slow_or_broken_issuer_does_not_hold_up_known_keys(issuer):
    now = [0]
    key_set = KeySet(issuer.url, clock=lambda: now[0])
    known = await key_set.key_for("rsa")
    now[0] += REFRESH_SECONDS + 1
    issuer.answering.clear()
    issuer.keys = None
    assert await key_set.key_for("rsa") is known
    await eventually(lambda: issuer.fetches == 2)
    issuer.answering.set()
    with pytest.raises(Unavailable):
        await key_set.key_for("ec")
    assert await key_set.key_for("rsa") is known
    with pytest.raises(Unavailable):
        await key_set.key_for("ec")


@pytest.mark.parametrize("secret", ["", "short"])
def test_a_weak_secret_stops_the_start(monkeypatch, secret):
    monkeypatch.setenv("TEST_JWT_SECRET", secret)
    with pytest.raises(StartupError, match="TEST_JWT_SECRET to a secret of at least 32 bytes"):
        TokenVerifier(Jwt(**JWT_CONFIG))


async def test_guests_are_refused_by_default(issuer):
    verifier = TokenVerifier(Jwt(**JWT_CONFIG | {"secret_env": None, "jwks_url": issuer.url}))
    assert await verifier.verify(signed("rsa", claims(is_anonymous=False, firebase={"sign_in_provider": "password"})))
    for guest in (claims(is_anonymous=True), claims(firebase={"sign_in_provider": "anonymous"})):
        with pytest.raises(Unauthenticated, match="allow_anonymous"):
            await verifier.verify(signed("rsa", guest))


async def test_a_key_set_without_keys_says_so(issuer):
    for body in ({"keys": []}, {"rsa": "-----BEGIN CERTIFICATE-----"}, {"keys": [public_jwk("rsa") | {"use": "enc"}]}):
        issuer.body = json.dumps(body).encode()
        with pytest.raises(Unauthenticated, match="lists no public key"):
            await KeySet(issuer.url).key_for("rsa")
