"""What a check may be, and the verdicts that need neither a model nor the operator's code."""

from pydantic.alias_generators import to_camel
from pydantic_core import SchemaError, SchemaValidator, core_schema

from gql_server.base.config import Config
from gql_server.base.errors import BadInput, LimitExceeded
from gql_server.conversations.experiments.rows import Check, CheckVerdict, ComparedReply, RecordedCall

_MOST_CHECKS = 20
_LONGEST_CHECK = 2_000


def _matcher(pattern: str) -> SchemaValidator:
    """Rust's engine takes linear time, so no pattern can hold up a worker."""
    return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))


def require_valid(config: Config, checks: list[Check]) -> None:
    if len(checks) > _MOST_CHECKS:
        raise LimitExceeded(f"Give at most {_MOST_CHECKS} checks.", field="checks")
    for check in checks:
        if not check.value.strip() or len(check.value) > _LONGEST_CHECK:
            raise BadInput(
                f"{to_camel(check.kind)} must be 1 to {_LONGEST_CHECK:,} characters of text.", field="checks"
            )
        if check.kind == "judge" and not config.experiments.judge_model:
            raise BadInput("A judge needs experiments.judge_model in the configuration.", field="checks")
        if check.kind == "function" and check.value not in config.experiments.functions:
            raise BadInput(f"{check.value!r} is not in experiments.functions of the configuration.", field="checks")
        if check.kind == "matches":
            try:
                _matcher(check.value)
            except SchemaError as error:
                cause = str(error).rpartition("error: ")[2]
                raise BadInput(f"{check.value!r} is no regular expression: {cause}.", field="checks") from None


def plain_verdict(check: Check, reply: ComparedReply, listed: list[RecordedCall]) -> CheckVerdict:
    """`listed` are the calls that the case's author wrote down, and whose arguments are therefore the right ones."""
    is_listed = check.kind == "calls_tool" and any(call.name == check.value for call in listed)
    if is_listed and any(call.name == check.value and call.source == "NOT_RECORDED" for call in reply.calls):
        return CheckVerdict(check, False, "It was called with other arguments than the case lists.")
    return CheckVerdict(check, _passes(check, reply))


def _passes(check: Check, reply: ComparedReply) -> bool:
    if check.kind == "matches":
        return _matcher(check.value).isinstance_python(reply.text)
    if check.kind in ("contains", "lacks"):
        return (check.value.casefold() in reply.text.casefold()) == (check.kind == "contains")
    return any(call.name == check.value for call in reply.calls) == (check.kind == "calls_tool")
