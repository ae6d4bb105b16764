"""What the shop's staff do, as commands. Each is one or two operations that your own admin page could send."""

import json
import sys

import click
import httpx2
from api import DIGEST_OWNER, ApiError, call


def show(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


@click.group()
def staff() -> None:
    pass


@staff.command()
@click.option("--tokens", default=200_000, help="What each customer may use in a day.")
@click.option("--cron", default="0 22 * * *", help="When the digest is written.")
def set_up(tokens: int, cron: str) -> None:
    """Set the budget and schedule the digest. It is safe to repeat."""
    call("mutation ($tokens: Float) { setBudget(input: {period: DAY, tokens: $tokens}) { __typename } }", tokens=tokens)
    for schedule in call("{ schedules { nodes { id owner } } }")["nodes"]:
        if schedule["owner"] == DIGEST_OWNER:
            call("mutation ($id: ID!) { deleteSchedule(id: $id) { deletedId } }", id=schedule["id"])
    agents = {agent["handle"]: agent["id"] for agent in call("{ agents { nodes { id handle } } }")["nodes"]}
    digest = {
        "agentId": agents["backoffice"],
        "owner": DIGEST_OWNER,
        "content": "Write the digest of today's refunds.",
        "cron": cron,
        "timeZone": "Europe/Berlin",
    }
    create = "mutation ($input: CreateScheduleInput!) { createSchedule(input: $input) { schedule { nextRunAt } } }"
    show(call(create, input=digest))


@staff.command()
def inbox() -> None:
    """List the refunds that wait."""
    query = "{ interrupts(status: PENDING, forStaff: true) { nodes { id request run { session { id owner } } } } }"
    show(call(query)["nodes"])


@staff.command()
@click.argument("interrupt")
@click.option("--deny", metavar="REASON", help="Refuse it. The model and the customer see the reason.")
def answer(interrupt: str, deny: str | None) -> None:
    """Approve a refund."""
    resolve = "mutation ($input: ResolveInterruptInput!) { resolveInterrupt(input: $input) { interrupt { status } } }"
    show(call(resolve, input={"id": interrupt, "approved": deny is None, "response": deny}))


@staff.command()
@click.argument("session")
@click.argument("text")
def say(session: str, text: str) -> None:
    """Take a session over from the agent, and answer in it."""
    call("mutation ($id: ID!) { takeOverSession(id: $id) { __typename } }", id=session)
    append = "mutation ($input: AppendMessageInput!) { appendMessage(input: $input) { __typename } }"
    call(append, input={"sessionId": session, "role": "ASSISTANT", "content": text})


@staff.command()
@click.argument("session")
def hand_back(session: str) -> None:
    """Let the agent answer in a session again."""
    call("mutation ($id: ID!) { handBackSession(id: $id) { __typename } }", id=session)


@staff.command()
def complaints() -> None:
    """Show the latest replies with a thumbs-down, and the prompts that led to them."""
    query = """{
      messages(rating: DOWN, last: 10) {
        nodes { content feedback { comment } run { agentSnapshot { version } modelCalls { request } } }
      }
    }"""
    show(call(query)["nodes"])


@staff.command()
def usage() -> None:
    """Show what each customer has used."""
    show(call("{ usage(groupBy: [OWNER]) { owner calls inputTokens outputTokens cost } }"))


@staff.command()
@click.argument("customer")
def erase(customer: str) -> None:
    """Delete all that the server holds of a customer. Their orders stay in the shop's database."""
    show(call("mutation ($owner: String!) { eraseOwner(owner: $owner) { sessions } }", owner=customer))


if __name__ == "__main__":
    try:
        staff()
    except ApiError as error:
        sys.exit(str(error))
    except httpx2.TransportError as error:
        sys.exit(f"The server at {error.request.url} did not answer: {error}")
