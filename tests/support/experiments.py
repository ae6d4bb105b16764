"""Cases and experiments as an admin drives them."""

from gql_server.testing.waiting import eventually
from tests.support.world import create

EXPERIMENT = """
fragment Reply on ComparedReply {
  text tokens cost seconds error { code message } calls { name arguments source } verdicts { passed reason }
}
query($id: ID!) { experiment(id: $id) {
  id status error tokens cost
  summary { trials finished passed failed errors better worse unchanged notCompared conclusion difference { low high } }
  results(first: 100) { nodes {
    case { id } trial text originalText passed originalPassed replayed { ...Reply } original { ...Reply }
  } }
} }"""


def reply_of(run):
    return run["messages"]["nodes"][-1]["id"]


async def create_case(admin, agent, *checks, **input):
    return await create(admin, "createCase", "case", agentId=agent, checks=list(checks), **input)


async def start(admin, agent, **input):
    return await create(admin, "startExperiment", "experiment", agentId=agent, **input)


async def read(admin, id):
    experiment = (await admin.data(EXPERIMENT, id=id))["experiment"]
    return experiment | {"results": experiment["results"]["nodes"]}


async def ended(admin, id, status="COMPLETED", timeout=60):
    async def check():
        experiment = await read(admin, id)
        return experiment["status"] != "RUNNING" and experiment

    experiment = await eventually(check, timeout)
    assert experiment["status"] == status, experiment
    return experiment


async def run_experiment(admin, agent, **input):
    return await ended(admin, await start(admin, agent, **input))


async def only_result(admin, agent, **input):
    (result,) = (await run_experiment(admin, agent, **input))["results"]
    return result
