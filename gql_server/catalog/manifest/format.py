"""What a manifest may hold. The format is public, so a key is never renamed or removed."""

# pydantic copies a default for each instance.
# ruff: noqa: RUF012

from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Annotated, Any, Self

import orjson
import tomli_w
from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, StrictBool, model_validator

from gql_server.base.config import RelativePath, Section
from gql_server.base.values import Json, storable_json
from gql_server.catalog.agents.rows import DEFAULT_MAX_HANDOFFS, Visibility


def _storable(value: Json) -> Json:
    if storable_json(value) != value:
        raise ValueError("holds the character U+0000, or is nested too deeply to be stored")
    return value


def _json_object(value: Any) -> Json:
    try:
        parsed = orjson.loads(value if isinstance(value, str) else orjson.dumps(value))
    except (orjson.JSONDecodeError, orjson.JSONEncodeError) as error:
        raise ValueError(f"is not valid JSON: {error}") from None
    if not isinstance(parsed, dict):
        raise ValueError("must be a table, or a JSON object as text")
    if not isinstance(value, str) and parsed != value:
        raise ValueError("holds a date, a time, nan or inf, which JSON lacks. Put it in quotes")
    return _storable(parsed)


def _table_or_text(value: Json) -> Json:
    """TOML has no null, so an object that holds one is written as JSON text."""
    text = orjson.dumps(value, option=orjson.OPT_INDENT_2 | orjson.OPT_SORT_KEYS).decode()
    try:
        tomli_w.dumps(value)
    except TypeError:
        return text
    return orjson.loads(text)


Text = Annotated[str, AfterValidator(_storable)]
Names = Annotated[list[Text], AfterValidator(lambda names: list(dict.fromkeys(names)))]
Subfolder = Annotated[Text, AfterValidator(lambda path: PurePosixPath(path).as_posix())]
JsonObject = Annotated[dict[str, Any], BeforeValidator(_json_object), PlainSerializer(_table_or_text)]


class AgentEntry(Section):
    """Its keys are attributes of `Agent`, but for the file of instructions and the two lists of references."""

    name: Text
    model: Text
    description: Text | None = None
    avatar: Text | None = None
    instructions: Text | None = None
    instructions_file: RelativePath | None = None
    tools: Names = []
    approval_tools: Names = []
    staff_approval_tools: Names = []
    guards: Names = []
    visible_tools: Names = []
    show_reasoning: StrictBool = False
    subagents: Names = []
    knowledge_bases: Names = []
    setup_scripts: Names = []
    cleanup_scripts: Names = []
    configuration: JsonObject | None = None
    fallback_models: Names = []
    output_schema: JsonObject | None = None
    summarize_history: StrictBool = True
    visibility: Visibility = "PUBLIC"

    @model_validator(mode="after")
    def _one_source_of_instructions(self) -> Self:
        if self.instructions is not None and self.instructions_file:
            raise ValueError("give instructions or instructions_file, not both")
        return self


class TeamEntry(Section):
    name: Text
    leader: Text
    members: Names = []
    description: Text | None = None
    max_handoffs: Annotated[int, Field(ge=0, lt=2**31, strict=True)] = DEFAULT_MAX_HANDOFFS


class KnowledgeBaseEntry(Section):
    description: Text | None = None
    folder: RelativePath | None = None
    # The groups of the documents under each path within the folder. Dropped, they stay, so that nothing opens up.
    groups: dict[Subfolder, Names] | None = None
    documents_per_user: Annotated[int, Field(strict=True)] | None = None


class Manifest(Section):
    """Agents and teams are keyed by their handles, and knowledge bases by their names."""

    agents: dict[Text, AgentEntry] = {}
    teams: dict[Text, TeamEntry] = {}
    knowledge_bases: dict[Text, KnowledgeBaseEntry] = {}

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if not (self.agents or self.teams or self.knowledge_bases):
            raise ValueError("it declares nothing. Add a table such as [agents.support]")
        keys: dict[str, str] = {}
        for table, handles in (("agents", self.agents), ("teams", self.teams)):
            for handle in handles:
                if (earlier := keys.setdefault(handle.lower(), f"{table}.{handle}")) != f"{table}.{handle}":
                    raise ValueError(f"{table}.{handle}: {earlier} has the same handle. Choose another")
        for handle, agent in self.agents.items():
            self._require_agents(agent.subagents, f"agents.{handle}.subagents")
            for name in agent.knowledge_bases:
                if name not in self.knowledge_bases:
                    raise ValueError(f"agents.{handle}.knowledge_bases: this file has no knowledge base {name!r}")
        for handle, team in self.teams.items():
            self._require_agents([team.leader], f"teams.{handle}.leader")
            self._require_agents(team.members, f"teams.{handle}.members")
        return self

    def _require_agents(self, handles: Iterable[str], key: str) -> None:
        declared = {handle.lower() for handle in self.agents}
        for handle in handles:
            if handle.lower() not in declared:
                raise ValueError(f"{key}: this file has no agent {handle!r}")


def as_toml(section: Section) -> str:
    """Leaves out the keys that have their default values."""
    table = section.model_dump(exclude_defaults=True)
    # A multi-line string would turn CRLF into LF, and so not read back as it was.
    return tomli_w.dumps(table, multiline_strings=b"\\r\\n" not in orjson.dumps(table))
