"""Ada of acme is the one to protect: from Bob of acme, and from the admin and another Ada of globex."""

import asyncio
import re
import uuid
from functools import partial

import pytest
from graphql import Visitor, get_named_type, is_input_object_type, parse, visit

from gql_server.base.config import Guests
from gql_server.catalog.auth.guests import issue_guest, mark_claimed
from gql_server.catalog.credentials.oauth import start_sign_in
from gql_server.catalog.credentials.rows import Slot
from gql_server.server.api.execution.adapter import definition_of
from gql_server.server.api.permissions import STAFF_FIELDS, AnyCaller, IsAdmin, IsStaff
from gql_server.testing.postgres import sql
from tests.accounts.crm import running_crm
from tests.accounts.steps import store
from tests.permissions.cases import (
    ADMIN_MADE_IDS,
    ADMIN_ONLY_TYPES,
    CLIENT_MADE_IDS,
    EVERY_ROLE,
    MUTATIONS,
    QUERIES,
    ROOT_FIELDS,
)
from tests.permissions.walk import (
    EVENT_TYPES,
    LINKS,
    ROOTS,
    admin_witness,
    is_for_admins,
    names_in,
    objects_in,
    schema,
    staff_witness,
    user_witness,
)
from tests.support.receiver import SECRET, Receiver
from tests.support.tasks import in_own_task
from tests.support.world import Tenant, User, script

pytestmark = pytest.mark.timeout(300)

# The walk's selections give every field an alias.
WIDE = {"limits": {"query_aliases": 10_000, "query_tokens": 100_000, "query_cost": 10**9}}
# An admin uses these on a user's behalf.
OF_A_USERS_OWN = {
    "putOwnDocument",
    "deleteOwnDocument",
    "setCredential",
    "deleteCredential",
    "finishSignIn",
    "claimGuest",
}
GUESTS = {"agents": ["lead"], "origins": ["https://shop.example.com"], "budget": {"tokens": 1}}
CASES = [(root, name, case) for root, fields in ROOT_FIELDS.items() for name in fields for case in fields[name]]


@pytest.fixture
async def tenants(start_server, database_url, model, stack, monkeypatch):
    model.script = partial(script, database_url=database_url)
    monkeypatch.setenv("TEST_WEBHOOK_SECRET", SECRET)
    receiver = await stack.enter_async_context(Receiver())
    webhooks = {"app": receiver.webhook("app", "run.failed", tenants=["default"])}
    crm = await stack.enter_async_context(in_own_task(running_crm()))
    config = WIDE | {"webhooks": webhooks, "tool_servers": {"crm": crm.section}}
    server = await start_server(config, require_auth=True, secret_key="k" * 32)
    tenants = await asyncio.gather(Tenant().build(server, "acme"), Tenant().build(server, "globex"))
    for tenant in tenants:
        tenant.crm = crm
        tenant.admin_things["providerKey"] = await store(tenant.admin, provider="lab", secret=tenant.admin_mark)
    return tenants


async def join(tenants, seed=None):
    acme, globex = tenants
    return await asyncio.gather(
        User().join(acme, "ada", seed), User().join(acme, "bob"), User().join(globex, "ada", seed)
    )


async def converse(users):
    await asyncio.gather(*(user.converse() for user in users))
    for user in users:
        tenant = user.tenant
        user.things["credential"] = await store(user.client, toolServer="crm", secret=user.mark)
        slot = Slot(tenant.name, user.subject, "TOOL_SERVER", "crm")
        link = await start_sign_in(tenant.server.backend.credentials, slot, None)
        user.things["callbackUrl"] = await tenant.crm.open_link(link, user.subject)
        # One that they have claimed, which they alone may claim again.
        db, guests = tenant.server.backend.db, Guests(**GUESTS, tenant=tenant.name)
        _, user.things["guestToken"] = await issue_guest(db, guests, user.mark)
        await mark_claimed(db, tenant.name, user.things["guestToken"], user.subject)


def test_every_root_field_states_its_permission_and_has_a_case():
    for root in ROOTS:
        fields = schema.type_map[root].fields
        assert {name for name in fields if ROOT_FIELDS[root].get(name)} == set(fields)
        for name, field in fields.items():
            assert definition_of(field).permission_classes in ([AnyCaller], [IsStaff], [IsAdmin]), name
            if re.fullmatch(r"(create|update|delete|revoke)(Agent|Team|ApiKey|KnowledgeBase|Document)", name):
                assert is_for_admins(root, name), name
            if get_named_type(field.type).name.removesuffix("Connection") in ADMIN_ONLY_TYPES:
                assert is_for_admins(root, name), name


def test_every_argument_that_takes_an_id_has_a_case():
    def id_inputs(path, inputs):
        for name, input in inputs.items():
            named = get_named_type(input.type)
            if is_input_object_type(named):
                yield from id_inputs(f"{path}.{name}", named.fields)
            elif named.name == "ID":
                yield f"{path}.{name}"

    tried = set()

    class Inputs(Visitor):
        def enter_variable(self, node, key, parent, path, ancestors):
            tried.add(".".join(above.name.value for above in [*ancestors, parent] if getattr(above, "name", None)))

    for _, name, case in [*CASES, *((None, name, case) for name, case in (CLIENT_MADE_IDS | ADMIN_MADE_IDS).items())]:
        if case:
            visit(parse(f"{{ {name}({case}) }}"), Inputs())
    fields = [item for root in ROOTS for item in schema.type_map[root].fields.items()]
    assert {path for name, field in fields for path in id_inputs(name, field.args)} <= tried


async def rows_of(user):
    """All that is stored of the user's sessions, and of what admins keep in their tenant."""
    url, tenant = user.tenant.server.settings.database_url, user.tenant.name
    owned = (
        f"SELECT t::text FROM {table} t WHERE tenant_id = $1 AND owner = $2"
        for table in ("sessions", "messages", "runs", "interrupts", "credentials")
    )
    shared = (
        f"SELECT t::text FROM {table} t WHERE tenant_id = $1"
        for table in ("agents", "teams", "api_keys", "knowledge_bases", "documents", "jobs", "schedules")
    )
    return {row[0] for row in await sql(url, " UNION ALL ".join([*owned, *shared]), tenant, user.subject)}


def code_of(result):
    return result["errors"][0]["extensions"]["code"] if "errors" in result else None


async def try_with_others_things(intruder, victims_things):
    for root, name, case in CASES:
        if intruder.is_refused(root, name):
            assert code_of(await intruder.ask(root, name, case, **victims_things)) == "FORBIDDEN", (name, case)
            continue
        if root != "Mutation":
            await intruder.ask(root, name, case)
        swappable = [thing for thing in names_in(case) if thing in victims_things]
        for swapped in {*((thing,) for thing in swappable), tuple(swappable)} - {()}:
            result = await intruder.ask(root, name, case, **{thing: victims_things[thing] for thing in swapped})
            ghosts = {thing: str(uuid.uuid4()) for thing in swapped}
            # A cursor is only a place in a list, and may work for anyone: `ask` has checked what it showed.
            if not any(thing.endswith("Cursor") for thing in swapped):
                assert result == await intruder.ask(root, name, case, **ghosts), (name, case, swapped)
                assert root == "Query" or code_of(result), (name, case, swapped)


@pytest.mark.slow
async def test_someone_elses_things_look_like_things_that_do_not_exist(tenants):
    ada, bob, other_ada = users = await join(tenants)
    await converse(users)
    everything = user_witness(ada).things
    private = {name: everything[name] for name in [*ada.things, *ada.admin_things, "mark", "adminMark"]}
    before = await rows_of(ada)

    await asyncio.gather(
        try_with_others_things(user_witness(bob), private),
        try_with_others_things(user_witness(ada), ada.admin_things | {"adminMark": ada.tenant.admin_mark}),
        try_with_others_things(user_witness(other_ada), everything),
        try_with_others_things(admin_witness(other_ada), everything),
    )
    for name, case in CLIENT_MADE_IDS.items():
        for taken in (everything["session"], everything["message"], everything["systemMessage"]):
            refusal = await user_witness(bob).ask("Mutation", name, case, taken=taken)
            assert (code_of(refusal), refusal["data"]) == ("CONFLICT", None)
    for (name, case), thing in zip(
        CLIENT_MADE_IDS.items(), ["session", "busySession", "message", "reply"], strict=True
    ):
        assert not code_of(await user_witness(other_ada).ask("Mutation", name, case, taken=everything[thing]))
    things = ["case", "experiment", "base", "document", "schedule", "team"]
    for (name, case), thing in zip(ADMIN_MADE_IDS.items(), things, strict=True):
        assert code_of(await admin_witness(ada).ask("Mutation", name, case, taken=everything["session"])) == "CONFLICT"
        assert not code_of(await admin_witness(other_ada).ask("Mutation", name, case, taken=everything[thing]))
    assert await rows_of(ada) == before


@pytest.mark.slow
async def test_staff_read_their_tenants_sessions_and_are_refused_the_rest(tenants):
    ada, bob, other_ada = users = await join(tenants)
    await converse(users)
    staff, before = await staff_witness(ada, bob), await rows_of(ada)

    await try_with_others_things(await staff_witness(other_ada), user_witness(ada).things)
    for root, name, case in CASES:
        if name not in STAFF_FIELDS[root]:
            assert code_of(await staff.ask(root, name, case)) == "FORBIDDEN", (name, case)
        elif root != "Mutation":
            assert not code_of(await staff.ask(root, name, case)), (name, case)
    # In the walk, these write as the customer, or answer for them.
    for name in ("appendMessage", "updateMessage", "resolveInterrupt", "cancelInterrupt"):
        for case in MUTATIONS[name]:
            assert code_of(await staff.ask("Mutation", name, case)) == "FORBIDDEN", (name, case)
    await staff.crawl()

    assert await rows_of(ada) == before
    assert {ada.mark, bob.mark} <= staff.marks_seen
    assert not (ADMIN_ONLY_TYPES | {"Memory"}) & staff.types


@pytest.mark.slow
async def test_staff_who_view_as_a_user_are_shown_what_the_user_is_and_change_nothing(tenants):
    ada, _, _ = users = await join(tenants)
    await converse(users)
    viewer = user_witness(ada)
    viewer.client = (await staff_witness(ada)).client
    viewer.client.http.headers["X-View-As"] = ada.subject
    before = await rows_of(ada)

    for root, name, case in CASES:
        if name in ("session", "message", "run"):
            shown = await viewer.ask(root, name, case, follow_nodes=True)
            assert shown == await user_witness(ada).ask(root, name, case, follow_nodes=True), (name, case)
        elif root != "Subscription":
            assert code_of(await viewer.ask(root, name, case)) == "FORBIDDEN", (name, case)

    assert await rows_of(ada) == before
    assert ada.mark in viewer.marks_seen


@pytest.mark.slow
async def test_no_mutation_of_an_admins_changes_anything_without_its_audit_entry(tenants):
    ada = await User().join(tenants[0], "ada")
    await converse([ada])
    admin, url = admin_witness(ada), ada.tenant.server.settings.database_url
    # Notes each transaction that writes to any table, and what it writes to.
    await sql(url, "CREATE TABLE writes (transaction xid8, name text, action text)")
    await sql(
        url,
        """CREATE FUNCTION note_write() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO writes VALUES (pg_current_xact_id(), TG_TABLE_NAME, to_jsonb(NEW) ->> 'action');
            RETURN NULL;
        END $$""",
    )
    for (table,) in await sql(
        url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public' AND tablename <> 'writes'"
    ):
        changes = f"AFTER INSERT OR UPDATE OR DELETE ON {table}"
        await sql(url, f"CREATE TRIGGER noted {changes} FOR EACH ROW EXECUTE FUNCTION note_write()")

    user, unaudited = user_witness(ada), []
    for name, cases in MUTATIONS.items():
        if name in OF_A_USERS_OWN:
            user.client = ada.tenant.server.client()
            user.client.http.headers.update({**admin.client.http.headers, "X-On-Behalf-Of": "ada"})
        result = await (user if name in OF_A_USERS_OWN else admin).ask("Mutation", name, cases[0])
        assert not code_of(result), (name, result)
        beside_the_entry = await sql(
            url,
            """SELECT FROM writes entry JOIN writes other USING (transaction)
            WHERE entry.name = 'audit_entries' AND entry.action = $1 AND other.name <> 'audit_entries'""",
            name,
        )
        unaudited += [] if beside_the_entry else [name]
    assert unaudited == []
    untargeted = await sql(url, "SELECT DISTINCT action FROM audit_entries WHERE target_id IS NULL AND owner IS NULL")
    assert {action for (action,) in untargeted} == {"setBudget", "setCredential"}, "these are the whole tenant's"


async def events_until_deletion(subscription, witness):
    """Each stream ends with its own session, so that nothing can still be on its way."""
    while (frame := await subscription.frame())["type"] == "next":
        assert "errors" not in witness.see(frame["payload"])
        event = frame["payload"]["data"]["result"]
        if (
            event.get("SessionListEvent__sessionId") == witness.things["session"]
            and not event["SessionListEvent__session"]
        ):
            return
    assert frame["type"] == "complete", frame


@pytest.mark.slow
async def test_every_field_and_event_shows_only_what_is_the_callers(tenants):
    # Both Adas choose the same ids, so that a read which forgets the tenant finds the wrong row.
    ada, bob, other_ada = users = await join(tenants, seed=uuid.uuid4())
    for user in users:
        user.admin_things = {}
    witnesses = [*map(user_witness, users), admin_witness(ada, bob), admin_witness(other_ada)]
    _, bob_sees, other_ada_sees, _, other_admin_sees = witnesses
    # The same operations for all, so that a result wrongly shared among subscribers would show.
    streams = [
        ("sessionEvents", "sessionId: $session, partEvents: true, argumentEvents: true"),
        ("sessionEvents", "sessionId: $busySession, argumentEvents: true"),
        ("sessionListEvents", ""),
        ("liveSession", "id: $session"),
        ("agentMessage", EVERY_ROLE),
    ]
    subscriptions = [(await witness.subscribe(*stream), witness) for witness in witnesses for stream in streams]
    await converse(users)

    for witness, user in zip(witnesses, [*users, ada, other_ada], strict=True):
        witness.things = user_witness(user).things
    for witness in (bob_sees, other_ada_sees, other_admin_sees):
        for name, cases in QUERIES.items():
            if witness.is_admin or not is_for_admins("Query", name):
                result = await witness.ask("Query", name, cases[0])
                assert not code_of(result), (name, result)
                assert result["data"]["result"], name
                for found in objects_in(result):
                    if (kind := found.get("__typename", "")).endswith("Connection"):
                        assert found[f"{kind}__totalCount"] == len(found[f"{kind}__nodes"])
        await witness.ask("Mutation", "forkSession", MUTATIONS["forkSession"][0])
        await witness.crawl()

    async def read_streams_of(*readers):
        for (subscription, witness), (name, arguments) in zip(subscriptions, streams * len(witnesses), strict=True):
            if witness in readers and name != "agentMessage" and "$busySession" not in arguments:
                await events_until_deletion(subscription, witness)

    for name, cases in MUTATIONS.items():
        if name == "eraseOwner":
            # It deletes her key, which closes her sockets at once, whatever is still on its way to them.
            await read_streams_of(other_ada_sees)
        for witness in [other_admin_sees] if is_for_admins("Mutation", name) else [bob_sees, other_ada_sees]:
            result = await witness.ask("Mutation", name, cases[0])
            assert not code_of(result), (name, result)
    await witnesses[0].ask("Mutation", "deleteSession", "id: $session")

    await read_streams_of(*(witness for witness in witnesses if witness is not other_ada_sees))
    for subscription, witness in subscriptions:
        while not subscription.frames.empty():
            if (frame := subscription.frames.get_nowait())["type"] == "next":
                witness.see(frame["payload"])

    assert all(witness.marks_seen == witness.marks for witness in witnesses)
    # An event can give away an id without any text.
    ids = {thing for user in users for thing in user_witness(user).things.values()}
    for witness, owners in zip(witnesses, [[ada], [bob], [other_ada], [ada, bob], [other_ada]], strict=True):
        own = {thing for user in owners for thing in user_witness(user).things.values()}
        assert witness.ids_seen & own
        assert witness.ids_seen & (ids - own) == set()
    # What is missing here was never reached, so nothing is known of it: add it to the world, or to the cases.
    assert bob_sees.types & other_ada_sees.types & other_admin_sees.types >= EVENT_TYPES
    assert LINKS - other_admin_sees.links - other_ada_sees.links == set()
    assert links_for_users() - bob_sees.links == {"Session__effects", "Message__staffFeedback"}, "these are the staff's"
    assert not ADMIN_ONLY_TYPES & bob_sees.types


def links_for_users():
    """Those that can be reached from the root fields open to users, without passing what only admins get."""
    fields = [
        field for root in ROOTS for name, field in schema.type_map[root].fields.items() if not is_for_admins(root, name)
    ]
    waiting, reached, links = [get_named_type(field.type) for field in fields], set(), set()
    while waiting:
        type_ = waiting.pop()
        if type_ in reached or type_.name in ADMIN_ONLY_TYPES:
            continue
        reached.add(type_)
        waiting += schema.get_implementations(type_).objects if hasattr(type_, "resolve_type") else []
        for name, field in getattr(type_, "fields", {}).items():
            if f"{type_}__{name}" in LINKS and get_named_type(field.type).name not in ADMIN_ONLY_TYPES:
                links.add(f"{type_}__{name}")
                waiting.append(get_named_type(field.type))
    return links
