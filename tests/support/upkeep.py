from prometheus_client.parser import text_string_to_metric_families

from gql_server.conversations.deletion.retention import retention_services


async def purge(backend):
    """One round of each service that deletes or sums up."""
    for service in retention_services(backend):
        await service.step()


async def metrics(server):
    """Each sample's value, by its name and labels joined by spaces."""
    families = text_string_to_metric_families((await server.http.get("/metrics")).text)
    return {" ".join([s.name, *s.labels.values()]): s.value for family in families for s in family.samples}
