"""The answer to a tool server's question: a filled-in form, the consent to open a link, or a refusal."""

from contextlib import suppress

import orjson

from gql_server.base.errors import BadInput
from gql_server.base.values import Json
from gql_server.catalog.agents.output_schemas import check_fit


def checked_answer(request: dict[str, Json], approved: bool | None, response: Json) -> tuple[bool, Json]:
    """Returns whether the user accepts, and the form's values.

    The chat protocols carry only a response, and some only as text. So that can be JSON text, and `true` or `false`
    in it stands for `approved`.
    """
    if isinstance(response, str):
        with suppress(orjson.JSONDecodeError):
            response = orjson.loads(response)
    if isinstance(response, bool) and approved in (None, response):
        approved, response = response, None
    if approved is False:
        if response is not None:
            raise BadInput("A tool server takes no reason for declining. Leave response out.", field="response")
        return False, None
    if "url" in request:
        if not approved or response is not None:
            raise BadInput("This question asks to open a link. Answer true or false.", field="approved")
        return True, None
    values = {} if approved and response is None else response
    if not isinstance(values, dict):
        raise BadInput("Answer with an object that fits request.schema, or with false to decline.", field="response")
    for name, value in values.items():
        if name not in request["fields"]:
            raise BadInput(f"The form has no field {name!r:.100}.", field="response")
        if isinstance(value, dict | None) or (isinstance(value, list) and not all(isinstance(v, str) for v in value)):
            raise BadInput(f"{name!r} must be a text, a number, a boolean or a list of texts.", field="response")
    try:
        check_fit(request["schema"], values, formats=True)
    except ValueError as fault:
        raise BadInput(f"The answer does not fit the form: {fault}.", field="response") from None
    return True, values
