"""What an agent's `configuration` may set on a model. Headers, hosts and keys are not among it."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, PositiveInt, ValidationError, field_validator
from pydantic.alias_generators import to_snake

from gql_server.base.errors import misconfigured
from gql_server.base.values import Json

# The other usual names of a setting.
_SYNONYMS = {
    "stop": "stop_sequences",
    "reasoning_effort": "thinking",
    "max_completion_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
}
# The server writes these fields of a request itself.
_OWN_FIELDS = {"model", "messages", "input", "contents", "system", "instructions", "tools", "stream", "stream_options"}


class _Settings(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    temperature: float | None = None
    max_tokens: PositiveInt | None = None
    top_p: float | None = None
    top_k: int | None = None
    seed: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    stop_sequences: Annotated[list[str] | None, BeforeValidator(lambda one: [one] if isinstance(one, str) else one)] = (
        None
    )
    parallel_tool_calls: bool | None = None
    thinking: Literal["none", "minimal", "low", "medium", "high", "xhigh"] | None = None
    cache: bool | Literal["5m", "1h"] | None = None
    extra_body: dict[str, Json] | None = None

    @field_validator("extra_body")
    @classmethod
    def _leaves_our_fields_alone(cls, fields: dict[str, Json] | None) -> dict[str, Json] | None:
        if taken := sorted(_OWN_FIELDS.intersection(fields or ())):
            raise ValueError(f"the server sets {', '.join(taken)} itself")
        return fields


SETTING_NAMES = (*_Settings.model_fields, *_SYNONYMS)


def setting_named(key: str) -> str | None:
    """The setting that a key of `configuration` stands for. Other keys are the application's own."""
    name = _SYNONYMS.get(snake := to_snake(key), snake)
    return name if name in _Settings.model_fields else None


def model_settings(configuration: dict[str, Json]) -> dict[str, Json]:
    """The settings under pydantic-ai's names. Raises `RunFailure` for a wrong value."""
    keys = {name: key for key in configuration if (name := setting_named(key))}
    if not keys:
        return {}
    try:
        given = {name: configuration[key] for name, key in keys.items()}
        return _Settings.model_validate(given).model_dump(exclude_none=True)
    except ValidationError as error:
        fault = error.errors()[0]
        raise misconfigured(
            f"The agent's configuration.{keys[str(fault['loc'][0])]} is wrong: {fault['msg']}."
        ) from None
