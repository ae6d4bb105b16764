"""Lets a model search for tools when there are too many to send it all their schemas.

Vendors cache a prompt by its beginning, and put the tools first. So the list that is sent never grows: a search gives
the schemas in its result, and the model calls what it found through one relay. Only the model sees that relay. A call
is stored, approved, guarded and shown under the name of its real tool.
"""

import re
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import accumulate

from gql_server.base.errors import ToolError
from gql_server.base.tasks import outlast_outage
from gql_server.base.values import Json, as_text, storable_text
from gql_server.conversations.backend import Backend
from gql_server.conversations.sessions.parts import Part, ToolCallPart
from gql_server.engine.providers.history import arguments_of, parse_arguments
from gql_server.engine.providers.interface import (
    CallWritten,
    HeldBack,
    HistoryMessage,
    ProviderEvent,
    ToolCall,
    ToolSpec,
)
from gql_server.engine.tools.interface import Tool, ToolContext, ToolResult
from gql_server.engine.worker.offers import Offer

_MOST_FOUND = 5
_NAMES_BYTES = 5_000
# Between the words of a name: snake_case, kebab-case, dotted.names and camelCase.
_WORD_BREAK = re.compile(r"[_./-]|(?<=[a-z])(?=[A-Z])")

# A word counts for more if few tools have it, and twice if it is in the name.
_RANKED = """
WITH hits AS (
    SELECT place, 'A' = ANY (weights) AS in_name, count(*) OVER (PARTITION BY lexeme) AS tools
    FROM unnest($1::text[], $2::text[]) WITH ORDINALITY AS tool (name, description, place),
        unnest(setweight(to_tsvector('english', name), 'A') || to_tsvector('english', left(description, 5000)))
    WHERE lexeme = ANY (tsvector_to_array(to_tsvector('english', left($3, 1000))))
)
SELECT place - 1 FROM hits GROUP BY place
ORDER BY sum((1 + in_name::int) * ln(1 + cardinality($1)::float / tools)) DESC, place LIMIT $4"""

_SEARCH_PARAMETERS = {
    "type": "object",
    "properties": {"query": {"type": "string", "description": "Exact names of tools, or a few words for the task."}},
    "required": ["query"],
}
_RELAY_PARAMETERS = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "description": "The tool's name."},
        "arguments": {"type": "object", "additionalProperties": True, "description": "They must fit its parameters."},
    },
    "required": ["name", "arguments"],
}


@dataclass(frozen=True, slots=True)
class ToolList:
    """The tools that a model is sent, and the translation of its calls to those that it is not sent."""

    specs: list[ToolSpec]
    # The name of the tool through which it calls the others. None if there are no others.
    relay: str | None = None

    def from_model(self, event: ProviderEvent) -> ProviderEvent:
        """Turns a call of the relay into one of the tool that it names."""
        if isinstance(event, CallWritten) and event.name == self.relay:
            return HeldBack(event.size)  # who may see these arguments depends on the real tool
        if not (isinstance(event, ToolCall) and event.name == self.relay and isinstance(event.arguments, dict)):
            return event
        name, arguments = event.arguments.get("name"), event.arguments.get("arguments") or {}
        if not (name and isinstance(name, str) and event.arguments.keys() <= {"name", "arguments"}):
            return event
        return replace(event, name=name, arguments=parse_arguments(as_text(arguments)))

    def for_model(self, history: list[HistoryMessage]) -> list[HistoryMessage]:
        """Shows the calls of tools that are not sent as calls of the relay."""
        if not (relay := self.relay):
            return history
        sent = {spec.name for spec in self.specs}

        def as_called(part: Part) -> Part:
            if not isinstance(part, ToolCallPart) or part.outside or part.name in sent:
                return part
            return replace(part, name=relay, arguments={"name": part.name, "arguments": arguments_of(part)})

        return [replace(message, parts=list(map(as_called, message.parts))) for message in history]


def with_search(backend: Backend, offers: dict[str, Offer]) -> tuple[dict[str, Offer], ToolList]:
    """Replaces the configured tools by a search and a relay, if there are more than `runs.listed_tools`."""
    config = backend.config
    tools = [
        tool
        for offer in offers.values()
        if isinstance(tool := offer.target, Tool)
        and (tool.source in config.tools or tool.source in config.tool_servers)
        and not tool.is_sign_in
    ]
    if len(tools) <= config.runs.listed_tools:
        return offers, ToolList([offer.spec for offer in offers.values() if offer.is_available])
    unsent = {tool.spec.name for tool in tools}
    specs = [tool.spec for tool in tools if tool.is_available]
    search, relay = _free_name("search_tools", offers), _free_name("use_tool", offers)
    about_search = (
        f"You have {len(specs)} more tools. This finds them, and gives their parameters. Then call them with {relay}. "
        f"Search before you say that you can't do something. Among them are: {_first_names(specs)}."
    )
    about_relay = f"Calls a tool that {search} has found at any point in this conversation."
    added = [
        Tool(
            ToolSpec(search, about_search, _SEARCH_PARAMETERS), search, partial(_search, backend, specs), read_only=True
        ),
        Tool(ToolSpec(relay, about_relay, _RELAY_PARAMETERS), relay, _refuse_malformed_call, read_only=True),
    ]
    offers = offers | {tool.spec.name: Offer(tool.spec, tool) for tool in added}
    sent = [offer.spec for name, offer in offers.items() if offer.is_available and name not in unsent]
    return offers, ToolList(sent, relay)


def _free_name(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _first_names(specs: list[ToolSpec]) -> str:
    ends = accumulate(len(spec.name) + 2 for spec in specs)
    return ", ".join(spec.name for spec, end in zip(specs, ends, strict=True) if end <= _NAMES_BYTES)


async def _search(backend: Backend, specs: list[ToolSpec], arguments: dict[str, Json], _: ToolContext) -> ToolResult:
    if not isinstance(query := arguments.get("query"), str):
        raise ToolError("The argument 'query' must be some text.")
    words = set(re.findall(r"[\w-]+", query))
    found = [spec for spec in specs if spec.name in words]
    if len(found) < len(words):
        names = [_WORD_BREAK.sub(" ", spec.name) for spec in specs]
        descriptions = [storable_text(spec.description) for spec in specs]
        rank = partial(backend.db.fetch, _RANKED, names, descriptions, _WORD_BREAK.sub(" ", query), _MOST_FOUND)
        found += [specs[place] for (place,) in await outlast_outage(rank) if specs[place] not in found]
    if not found:
        return ToolResult([], "No tool matches. Try other words.")
    # A schema that is cut off is of no use, so the result ends with the last one that fits.
    lines = [as_text(asdict(spec)) for spec in found]
    ends = accumulate(len(line.encode()) + 1 for line in lines)
    kept = max(1, sum(end <= backend.config.runs.tool_result_bytes for end in ends))
    return ToolResult([spec.name for spec in found[:kept]], "\n".join(lines[:kept]))


async def _refuse_malformed_call(arguments: dict[str, Json], context: ToolContext) -> ToolResult:
    raise ToolError("Give the tool's name in 'name', and all of its arguments inside 'arguments'.")
