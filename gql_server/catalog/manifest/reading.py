"""Reads a manifest and the files that it names. This is slow, so it is done before a transaction begins."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pydantic.alias_generators import to_snake

from gql_server.base.config import Config
from gql_server.base.config_file import read_toml
from gql_server.base.errors import PASSING_FAULTS, ApiError, BadInput, StartupError
from gql_server.base.values import UNSTORABLE
from gql_server.catalog.files.converting import Converter, UnreadableFile
from gql_server.catalog.files.media_types import DOCUMENT_SUFFIXES, media_type_of
from gql_server.catalog.knowledge.store import LABEL_CHARACTERS
from gql_server.catalog.manifest.format import AgentEntry, Manifest

# They are text, and lie beside the pages of a help site.
_PAGE_ASSETS = (".css", ".js", ".svg")


@dataclass(frozen=True)
class FolderDocument:
    title: str
    text: str
    warnings: list[str]


@dataclass(frozen=True)
class LoadedManifest:
    path: Path
    # Its agents hold the text of their `instructions_file` as `instructions`.
    manifest: Manifest
    # For each knowledge base that has a folder, its documents by their paths within it.
    folders: dict[str, dict[str, FolderDocument]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


@contextmanager
def at_key(path: Path, key: str) -> Iterator[None]:
    """Turns a refusal, or a file that can't be read, into an error that names this key of the manifest."""
    try:
        yield
    except PASSING_FAULTS:
        raise
    except ApiError as error:
        named = to_snake(error.field or "")
        if key.startswith(("agents.", "teams.")) and named in AgentEntry.model_fields:
            key = f"{key}.{named}"
        raise StartupError(f"{path}: {key}: {error.message}") from None
    except UnicodeDecodeError:
        raise StartupError(f"{path}: {key}: the file is not UTF-8. Save it as UTF-8.") from None
    except OSError as error:
        raise StartupError(f"{path}: {key}: {error.filename}: {error.strerror}.") from None


async def load_manifest(path: Path, config: Config) -> LoadedManifest:
    loaded = LoadedManifest(path, manifest := read_toml(path, Manifest))
    for handle, agent in manifest.agents.items():
        if agent.instructions_file:
            with at_key(path, f"agents.{handle}.instructions_file"):
                read = {"instructions": _read_text(agent.instructions_file), "instructions_file": None}
            manifest.agents[handle] = agent.model_copy(update=read)
    for name, base in manifest.knowledge_bases.items():
        if base.folder:
            loaded.folders[name] = await _read_folder(loaded, f"knowledge_bases.{name}.folder", base.folder, config)
    return loaded


async def _read_folder(loaded: LoadedManifest, key: str, folder: Path, config: Config) -> dict[str, FolderDocument]:
    with at_key(loaded.path, key):
        files = list(_files_in(folder))
    converter, documents = Converter(config), {}
    for file in files:
        source = file.relative_to(folder).as_posix()
        with at_key(loaded.path, f"{key}: {source}"):
            try:
                documents[source] = await _read_document(file, converter)
            except UnreadableFile as error:
                if file.suffix.lower() in DOCUMENT_SUFFIXES:
                    raise
                loaded.warnings.append(f"{key}: {source} is left out. {error.message}")
            else:
                loaded.warnings.extend(f"{key}: {source}: {warning}" for warning in documents[source].warnings)
    return documents


def _files_in(folder: Path) -> Iterator[Path]:
    """Not `rglob`, which takes a folder that it can't read for an empty one."""
    for path in sorted(folder.iterdir()):
        if not path.name.startswith((".", "~$")):  # hidden files, and those that Word keeps beside an open one
            yield from _files_in(path) if path.is_dir() else [path]


async def _read_document(file: Path, converter: Converter) -> FolderDocument:
    if file.suffix.lower() in _PAGE_ASSETS:
        raise UnreadableFile("Styles, scripts and drawings are not documents.")
    with file.open("rb") as content:
        read = await converter.convert("text", media_type_of(file.name), content)
    return FolderDocument((read.title or file.stem)[:LABEL_CHARACTERS], read.text, read.warnings)


def _read_text(file: Path) -> str:
    if UNSTORABLE.search(text := file.read_text(encoding="utf-8-sig")):
        raise BadInput("the file holds the character U+0000. Save it as UTF-8 text.")
    return text
