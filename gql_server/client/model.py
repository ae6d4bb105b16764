"""The base of the generated classes."""

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, alias_generator=to_camel, defer_build=True)


class Other(Model):
    """A part or an event of a type that the client does not read."""

    typename: str = Field(alias="__typename")
