"""Selects everything that the schema offers, and keeps what each caller was shown."""

import json
import re
from functools import cache

from graphql import get_named_type, is_abstract_type, is_composite_type, is_object_type

from gql_server.server.api.execution.adapter import definition_of
from gql_server.server.api.permissions import STAFF_FIELDS, AnyCaller
from gql_server.server.api.schema import schema as strawberry_schema
from tests.support.callers import new_key
from tests.support.world import MARK

schema = strawberry_schema._schema
ROOTS = {"Query": "query", "Mutation": "mutation", "Subscription": "subscription"}
OBJECT_TYPES = [
    type_
    for name, type_ in schema.type_map.items()
    if is_object_type(type_) and name not in ROOTS and not name.startswith("__")
]
# As "Type__field", which is each field's alias in the selections below.
LINKS = {
    f"{type_.name}__{name}"
    for type_ in OBJECT_TYPES
    for name, field in type_.fields.items()
    if is_composite_type(get_named_type(field.type))
}
EVENT_TYPES = {
    type_.name
    for field in schema.subscription_type.fields.values()
    for named in [get_named_type(field.type)]
    for type_ in (schema.get_possible_types(named) if is_abstract_type(named) else [named])
}
UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def is_for_admins(root, name):
    """Whether a user is refused it."""
    return AnyCaller not in definition_of(schema.type_map[root].fields[name]).permission_classes


def is_node(type_):
    return any(interface.name == "Node" for interface in type_.interfaces)


@cache
def selection(type_, follow_nodes, path=()):
    """Every field. It stops at the scalars of a Node, whose links are followed when `node` is asked for it."""
    if not is_composite_type(type_):
        return ""
    if is_abstract_type(type_):
        members = (
            f"... on {member} {selection(member, follow_nodes, path)}" for member in schema.get_possible_types(type_)
        )
        return f"{{ {' '.join(members)} }}"
    follows = type_ not in path and (follow_nodes or not is_node(type_))
    fields = (
        f"{type_}__{name}: {name} {selection(get_named_type(field.type), False, (*path, type_))}"
        for name, field in type_.fields.items()
        if follows or not is_composite_type(get_named_type(field.type))
    )
    return f"{{ __typename {' '.join(fields)} }}"


def names_in(arguments):
    return list(dict.fromkeys(re.findall(r"\$(\w+)", arguments)))


def request(root, name, arguments, things, follow_nodes=False):
    """The query and its variables. They are numbered, so that the server checks one long query for many cases."""
    names = names_in(arguments)
    types = ("String!" if re.search("Cursor|Url|Token|[mM]ark", name) else "ID!" for name in names)
    head = "".join(f"$v{number}: {type_} " for number, type_ in enumerate(types))
    arguments = re.sub(r"\$(\w+)", lambda match: f"$v{names.index(match[1])}", arguments)
    fields = selection(get_named_type(schema.type_map[root].fields[name].type), follow_nodes)
    query = f"{ROOTS[root]} {head and f'({head})'} {{ result: {name}{arguments and f'({arguments})'} {fields} }}"
    return query, {f"v{number}": things[name] for number, name in enumerate(names)}


def objects_in(value):
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from objects_in(item)


class Witness:
    """A caller. Each result is checked against the marks that they may see, and noted for the coverage."""

    def __init__(self, client, marks, things, is_admin=False, is_staff=False):
        self.client, self.marks, self.things, self.is_admin = client, marks, things, is_admin
        self.links, self.types, self.node_ids, self.marks_seen = set(), set(), set(), set()
        self.ids_seen, self.is_staff = set(), is_staff

    def is_refused(self, root, name):
        return name not in STAFF_FIELDS[root] if self.is_staff else is_for_admins(root, name) and not self.is_admin

    def see(self, result):
        text = json.dumps(result)
        self.marks_seen |= set(MARK.findall(text))
        self.ids_seen |= set(UUID.findall(text))
        assert self.marks_seen <= self.marks, text
        assert "INTERNAL" not in text
        for found in objects_in(result.get("data")):
            self.links |= {key for key, value in found.items() if key in LINKS and value}
            if name := found.get("__typename"):
                self.types.add(name)
                if is_node(schema.type_map[name]):
                    self.node_ids.add(found[f"{name}__id"])
                assert self.is_admin or self.is_staff or found.get("Message__role") != "SYSTEM"
        return result

    async def ask(self, root, name, arguments, follow_nodes=False, **swapped):
        """The result. For a subscription, its refusal, or no data if it began."""
        query, variables = request(root, name, arguments, self.things | swapped, follow_nodes)
        if root != "Subscription":
            return self.see(await self.client.execute(query, **variables))
        subscription = await self.client.subscribe(query, **variables)
        await subscription.socket.close()
        frames = [subscription.frames.get_nowait() for _ in range(subscription.frames.qsize())]
        results = [
            {"errors": frame["payload"]} if frame["type"] == "error" else frame.get("payload", {}) for frame in frames
        ]
        return next((result for result in map(self.see, results) if "errors" in result), {"data": None})

    async def subscribe(self, name, arguments):
        query, variables = request("Subscription", name, arguments, self.things, follow_nodes=True)
        return await self.client.subscribe(query, **variables)

    async def crawl(self):
        """Follows every link of every Node that they have been shown."""
        visited = set()
        while unvisited := self.node_ids - visited:
            visited |= unvisited
            for id in unvisited:
                result = await self.ask("Query", "node", "id: $id", follow_nodes=True, id=id)
                assert "errors" not in result
                for found in objects_in(result):
                    if (name := found.get("__typename", "")).endswith("Connection"):
                        assert found[f"{name}__totalCount"] == len(found[f"{name}__nodes"])


def user_witness(user):
    tenant = user.tenant
    things = user.things | user.admin_things | tenant.things | tenant.admin_things
    things |= {"mark": user.mark, "adminMark": tenant.admin_mark}
    return Witness(user.client, {user.mark, tenant.public_mark}, things)


async def staff_witness(*users):
    """One of the staff of these users' tenant, acting on the first one's things."""
    tenant, admin = users[0].tenant, admin_witness(*users)
    _, secret = await new_key(tenant.server, "STAFF", "sam", tenant.name)
    return Witness(tenant.server.client(secret), admin.marks, admin.things, is_staff=True)


def admin_witness(*users):
    """The admin of these users' tenant, acting on the first one's things."""
    tenant = users[0].tenant
    marks = {tenant.public_mark, tenant.admin_mark, *(user.mark for user in users)}
    return Witness(tenant.admin, marks, user_witness(users[0]).things, is_admin=True)
