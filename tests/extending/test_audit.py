"""An app's own mutations are audited as the built-in ones are."""

import strawberry

from gql_server.extending import AnyCaller, NotFound
from tests.support.callers import new_key

ORDER = "0198c3f0-0000-7000-8000-000000000017"


@strawberry.type
class Mutation:
    @strawberry.mutation(permission_classes=[AnyCaller])
    def cancel_order(self, id: strawberry.ID) -> bool:
        if id != ORDER:
            raise NotFound("order")
        return True


async def test_a_mutation_that_writes_elsewhere_is_on_record_once_it_has_succeeded(extend):
    server = await extend(mutation=Mutation)
    sam, ada = [server.client((await new_key(server, *who))[1]) for who in (("STAFF", "sam"), ("USER", "ada"))]
    cancel = "mutation($id: ID!) { cancelOrder(id: $id) }"
    assert await sam.error_code(cancel, id="none") == "NOT_FOUND"
    await sam.data(cancel, id=ORDER)
    await ada.data(cancel, id=ORDER)

    found = await server.data("{ auditEntries { nodes { actor action targetId } } }")
    assert found["auditEntries"]["nodes"] == [{"actor": "sam", "action": "cancelOrder", "targetId": ORDER}]
