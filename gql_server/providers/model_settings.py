"""What an agent's `configuration` may set on a model. Headers, hosts and keys are not among it."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError
from pydantic.alias_generators import to_camel

from gql_server.errors import misconfigured
from gql_server.values import Json


class _Allowed(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, allow_inf_nan=False)

    temperature: float | None = None
    max_tokens: PositiveInt | None = None
    top_p: float | None = None
    top_k: int | None = None
    seed: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    stop_sequences: list[str] | None = None
    parallel_tool_calls: bool | None = None
    thinking: Literal["minimal", "low", "medium", "high", "xhigh"] | None = None


def model_settings(configuration: dict[str, Json]) -> dict[str, Json]:
    """The settings under pydantic-ai's names. Other keys are the application's own, and are left out."""
    if not configuration:
        return {}
    try:
        return _Allowed.model_validate(configuration).model_dump(exclude_none=True)
    except ValidationError as error:
        fault = error.errors()[0]
        raise misconfigured(f"The agent's configuration.{fault['loc'][0]} is wrong: {fault['msg']}.") from None
