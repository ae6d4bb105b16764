"""What the shop's admin does, as commands. Staff need none of them: they work in the console."""

import getpass
import json
import sys
from functools import partial

import click
import httpx2
from api import DIGEST_OWNER, ApiError, call_as

call = partial(call_as, f"admin:{getpass.getuser()}", "admin")


def show(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


@click.group()
def admin() -> None:
    pass


@admin.command()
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


@admin.command()
def complaints() -> None:
    """Show the latest replies with a thumbs-down, and the prompts that led to them."""
    query = """{
      messages(rating: DOWN, last: 10) {
        nodes { content feedback { comment } run { agentSnapshot { version } modelCalls { request } } }
      }
    }"""
    show(call(query)["nodes"])


@admin.command()
def usage() -> None:
    """Show what each customer has used."""
    show(call("{ usage(groupBy: [OWNER]) { owner calls inputTokens outputTokens cost } }"))


@admin.command()
@click.argument("target")
def audit(target: str) -> None:
    """Show who changed the agent, or who read or acted in the session, that has this id."""
    query = "query ($id: ID) { auditEntries(targetId: $id) { nodes { createdAt action actor approvedBy } } }"
    show(call(query, id=target)["nodes"])


@admin.command()
@click.argument("customer")
def erase(customer: str) -> None:
    """Delete all that the server holds of a customer. Their orders stay in the shop's database."""
    show(call("mutation ($owner: String!) { eraseOwner(owner: $owner) { sessions } }", owner=customer))


if __name__ == "__main__":
    try:
        admin()
    except ApiError as error:
        sys.exit(str(error))
    except httpx2.TransportError as error:
        sys.exit(f"The server at {error.request.url} did not answer: {error}")
