"""What a file of cases may hold. The format is public, so a key is never renamed or removed."""

# pydantic copies a default for each instance.
# ruff: noqa: RUF012

from typing import Annotated, Self

from pydantic import Field, JsonValue, model_validator

from gql_server.base.config import Section
from gql_server.catalog.manifest.format import JsonObject, Text
from gql_server.conversations.experiments.rows import Check, CheckKind, RecordedCall, ScriptedChat


class CallEntry(Section):
    tool: Text
    arguments: JsonObject | None = None
    result: JsonValue = None
    error: Text | None = None

    @model_validator(mode="after")
    def _has_an_outcome(self) -> Self:
        return self._need_one_of("result", "error")

    def recorded(self) -> RecordedCall:
        failed = self.error is not None
        return RecordedCall(self.tool, self.arguments, self.error if failed else self.result, failed=failed)


class CaseEntry(Section):
    agent: Text
    turns: list[Text]
    checks: Annotated[list[Annotated[dict[CheckKind, Text], Field(min_length=1, max_length=1)]], Field(min_length=1)]
    calls: list[CallEntry] = []
    owner: Text = ""
    claims: JsonObject | None = None

    @model_validator(mode="after")
    def _ends_with_the_user(self) -> Self:
        if len(self.turns) % 2 == 0:
            raise ValueError("turns must begin and end with a message of the user, with the agent's in between")
        return self

    def script(self) -> ScriptedChat:
        return ScriptedChat(self.turns, [call.recorded() for call in self.calls], self.owner, self.claims)

    def as_checks(self) -> list[Check]:
        return [Check(kind, value) for check in self.checks for kind, value in check.items()]


class CaseFile(Section):
    cases: Annotated[dict[Text, CaseEntry], Field(min_length=1)]
