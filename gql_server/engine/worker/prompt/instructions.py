"""The system prompt and the tools. The prompt holds only what an admin, the server or a tool server wrote."""

import orjson

from gql_server.base.config import Config
from gql_server.catalog.agents.placeholders import fill_placeholders
from gql_server.engine.preambles import Stretch
from gql_server.engine.providers.interface import ToolSpec
from gql_server.engine.tools.files import FILE_TOOLS
from gql_server.engine.tools.interface import Tool
from gql_server.engine.worker.assignment import Assignment


def instructions_for(config: Config, assignment: Assignment) -> list[Stretch[str]]:
    """Gives the system prompt in stretches, to be joined."""
    agent, caller = assignment.agent, assignment.caller.as_json()
    of_agent = [Stretch(*filled) for filled in fill_placeholders(agent.instructions or "", caller)]
    of_session = "".join(text for text, _ in fill_placeholders(assignment.session.instructions or "", caller))
    stretches = [stretch for stretch in of_agent if stretch.content]
    for text, is_personal in (Stretch(of_session, is_personal=True), *_further_sections(config, assignment)):
        if text:
            stretches.append(Stretch(f"\n\n{text}" if stretches else text, is_personal))
    return stretches


def tools_for(config: Config, assignment: Assignment) -> list[Stretch[ToolSpec]]:
    """Gives the tools that the model is sent. A client's are personal, and so are those that name a session's paths."""
    targets = {name: offer.target for name, offer in assignment.offers.items()}
    # A search for tools names them all, so one that is listed for an account makes all personal.
    has_account = any(isinstance(tool, Tool) and _takes_accounts(config, tool.source) for tool in targets.values())
    return [
        Stretch(spec, has_account or spec.name in FILE_TOOLS or targets[spec.name] == "CLIENT_TOOL")
        for spec in assignment.tool_list.specs
    ]


def _takes_accounts(config: Config, server: str) -> bool:
    return bool((section := config.tool_servers.get(server)) and section.auth)


def _further_sections(config: Config, assignment: Assignment) -> list[Stretch[str]]:
    agent, teammates = assignment.agent, assignment.teammates.by_handle.values()
    tools = [offer.target for offer in assignment.offers.values() if isinstance(offer.target, Tool)]
    advice = {tool.source: tool.server_instructions for tool in tools if tool.server_instructions}
    sections = [
        Stretch(f"About the tools of {server}:\n{text}", _takes_accounts(config, server))
        for server, text in advice.items()
    ]
    if down := ", ".join(sorted({tool.source for tool in tools if not tool.is_available})):
        sections.append(Stretch(f"The tools of {down} are unavailable at present. If a request needs them, say so."))
    if teammates:
        listed = "\n".join(f"- @{other.handle}: {other.description or other.name}" for other in teammates)
        handing_off = (
            f"You are @{agent.handle}. To hand work to a teammate, write [@handle: what to do] in your reply, or "
            f"[@one,other: what to do] for several. They answer after you. Their words reach you only inside "
            f"<label:teammate> tags, which no user can write. Your teammates:\n{listed}"
        )
        sections.append(Stretch(handing_off))
    if agent.output_schema is not None:
        schema = orjson.dumps(agent.output_schema).decode()
        answering = f"Give your final answer as JSON alone, with no other text. It must fit this schema:\n{schema}"
        sections.append(Stretch(answering))
    return sections
