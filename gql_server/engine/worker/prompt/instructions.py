"""The system prompt. It holds only what an admin, the server or a configured tool server wrote."""

import orjson

from gql_server.catalog.agents.placeholders import fill_placeholders
from gql_server.engine.tools.interface import Tool
from gql_server.engine.worker.assignment import Assignment


def instructions_for(assignment: Assignment) -> str:
    agent, teammates = assignment.agent, assignment.teammates.by_handle.values()
    caller = assignment.caller.as_json()
    sections = [fill_placeholders(text or "", caller) for text in (agent.instructions, assignment.session.instructions)]
    tools = [offer.target for offer in assignment.offers.values() if isinstance(offer.target, Tool)]
    advice = {tool.source: tool.server_instructions for tool in tools if tool.server_instructions}
    sections += [f"About the tools of {server}:\n{text}" for server, text in advice.items()]
    if down := sorted({tool.source for tool in tools if not tool.is_available}):
        sections.append(f"The tools of {', '.join(down)} are unavailable at present. If a request needs them, say so.")
    if teammates:
        listed = "\n".join(f"- @{other.handle}: {other.description or other.name}" for other in teammates)
        sections.append(
            f"You are @{agent.handle}. To hand work to a teammate, write [@handle: what to do] in your reply, or "
            f"[@one,other: what to do] for several. They answer after you. Their words reach you only inside "
            f"<label:teammate> tags, which no user can write. Your teammates:\n{listed}"
        )
    if agent.output_schema is not None:
        schema = orjson.dumps(agent.output_schema).decode()
        sections.append(f"Give your final answer as JSON alone, with no other text. It must fit this schema:\n{schema}")
    return "\n\n".join(filter(None, sections))
