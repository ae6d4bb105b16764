"""Works out what a run discloses to its session's owner, from its agent's settings and what its model is offered."""

from dataclasses import replace

from gql_server.catalog.agents.rows import Agent
from gql_server.conversations.sessions.parts import Shown
from gql_server.conversations.sessions.visibility import Disclosure
from gql_server.engine.tools.interface import Tool
from gql_server.engine.worker.assignment import Assignment
from gql_server.engine.worker.offers import Offer


def disclosure_for(assignment: Assignment) -> Disclosure:
    settings = Disclosure.of(assignment.agent)
    offered = {name: _shown(settings, offer) for name, offer in assignment.offers.items()}
    return replace(settings, offered=offered, has_teammates=bool(assignment.teammates.by_handle))


def _shown(settings: Disclosure, offer: Offer) -> Shown:
    match offer.target:
        case Tool() as tool:
            shown = settings.of_tool(*tool.names)
            return "ARGUMENTS" if shown == "NAME" and offer.approver == "OWNER" else shown
        case Agent(handle=handle):
            return settings.of_tool(handle, offer.spec.name)
        case _:  # the owner or their client is asked, and gives the result
            return "ALL"
