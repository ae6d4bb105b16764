"""Reads the configuration file and other TOML files, and words what is wrong with them."""

import os
import tomllib
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from gql_server.base.config import Config, Section
from gql_server.base.errors import StartupError

Model = TypeVar("Model", bound=Section)

CAUSES = {
    "missing": "is required",
    "model_type": "must be a table, such as [{key}]",
    "model_attributes_type": "must be a table, such as [{key}]",
    "dict_type": "must be a table, such as [{key}.NAME]",
    "list_type": 'must be a list, such as ["a", "b"]',
    "too_short": "must not be empty",
    "string_type": "must be text in quotes",
    "path_type": "must be a path in quotes",
    "int_type": "must be a whole number, without quotes",
    "float_type": "must be a number, without quotes",
}


def load_config(path: Path | str) -> Config:
    """Reads the configuration file. Relative paths in it are relative to the file."""
    return read_toml(Path(path), Config)


def read_toml(path: Path, model: type[Model]) -> Model:
    """Reads a TOML file as the model. Raises a StartupError that names the file and each faulty key."""
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return model.model_validate(document, context={"directory": path.absolute().parent})
    except ValidationError as error:
        cause = "; ".join(map(_explain, error.errors()))
    except UnicodeDecodeError:
        cause = "the file is not UTF-8. Save it as UTF-8"
    except tomllib.TOMLDecodeError as error:
        cause = f"not valid TOML: {error}"
    except OSError as error:
        cause = str(error.strerror)
    raise StartupError(f"{path}: {cause}.")


def _explain(fault: ErrorDetails) -> str:
    location, context = list(fault["loc"]), fault.get("ctx", {})
    if location[:1] == ["providers"]:
        del location[2:3]  # pydantic puts the provider's kind here
    key = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in location if step != "[key]")[1:]
    match fault["type"]:
        case "unknown_key":
            return f"{key}.{context['key']}: {fault['msg']}".removeprefix(".")
        case "union_tag_not_found":
            return f"{key}.kind: is required"
        case "union_tag_invalid":
            return f"{key}.kind: must be one of {context['expected_tags']}"
        case "value_error":
            return f"{key}: {context['error']}".removeprefix(": ")
        case kind if kind in CAUSES:
            return f"{key}: {CAUSES[kind].format(key=key)}"
    return f"{key}: {fault['msg'].replace('Input should', 'must')}"


def check_api_needs(config: Config) -> None:
    _check_client_secrets(config)
    if config.auth.jwt:
        _check_variable("auth.jwt.secret_env", config.auth.jwt.secret_env)


def check_worker_needs(config: Config) -> None:
    """Checks the keys and directories that only a process that runs agents needs."""
    for table, sections in (("providers", config.providers), ("tool_servers", config.tool_servers)):
        for name, section in sections.items():
            _check_variable(f"{table}.{name}.api_key_env", getattr(section, "api_key_env", None))
    _check_client_secrets(config)
    for root in config.files.roots:
        if not root.is_dir():
            raise StartupError(f"files.roots: {root} is not a directory. Create it, or take it off the list.")


def _check_client_secrets(config: Config) -> None:
    for name, server in config.tool_servers.items():
        if server.oauth:
            _check_variable(f"tool_servers.{name}.oauth.client_secret_env", server.oauth.client_secret_env)


def _check_variable(key: str, variable: str | None) -> None:
    if variable and not os.environ.get(variable):
        raise StartupError(f"{key}: the environment variable {variable} is not set. Set it, or remove the key.")
