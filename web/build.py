"""Builds the web pages and the client package into gql_server/static, where their sources have changed.

python web/build.py            the pages and the package
python web/build.py --tools    also the npm packages that tests and linters use
"""

import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

WEB = Path(__file__).absolute().parent
ROOT = WEB.parent
sys.path.insert(0, str(ROOT))

from gql_server.base.errors import StartupError  # noqa: E402
from gql_server.base.programs import find_or_install  # noqa: E402

CLIENT = WEB / "clients/helper"
SOURCES = {
    "graphiql": [WEB / "graphiql"],
    # Before the console and the widget, which need its generated types.
    "client": [CLIENT, ROOT / "schema.graphql"],
    "console": [WEB / "console", CLIENT / "src", ROOT / "schema.graphql"],
    "widget": [WEB / "widget", CLIENT / "src"],
}


def build(name: str) -> None:
    stamp = ROOT / "gql_server/static" / name / ".sources"
    sources = digest(SOURCES[name])
    if not (stamp.exists() and stamp.read_text() == sources):
        if name == "client":
            pack_client(stamp.parent)
        else:
            install_packages(WEB / name)
            npm(WEB / name, "run", "build")
        # Taken again, because a build may generate source files.
        stamp.write_text(digest(SOURCES[name]))


def pack_client(directory: Path) -> None:
    install_packages(CLIENT, tools=True)
    for stale in (CLIENT / "dist", directory):
        shutil.rmtree(stale, ignore_errors=True)
    directory.mkdir(parents=True)
    npm(CLIENT, "run", "build")
    npm(CLIENT, "pack", "--ignore-scripts", "--loglevel=error", "--pack-destination", str(directory))
    next(directory.glob("*.tgz")).rename(directory / "client.tgz")


def install_packages(project: Path, *, tools: bool = False) -> None:
    stamp = project / "node_modules/.sources"
    lock = digest([project / "package-lock.json"])
    selection = "--include=dev" if tools else "--omit=dev"
    if not (stamp.exists() and stamp.read_text() in (f"{lock} {selection}", f"{lock} --include=dev")):
        npm(project, "ci", selection, "--no-audit", "--no-fund", "--prefer-offline", "--loglevel=error")
        stamp.write_text(f"{lock} {selection}")


def npm(project: Path, *arguments: str) -> None:
    print(f"web/{project.name}: npm {' '.join(arguments)}", file=sys.stderr)
    path = f"{node_dir()}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    subprocess.run(["npm", *arguments], cwd=project, env=os.environ | {"PATH": path}, stdout=sys.stderr, check=True)


@cache
def node_dir() -> Path:
    return find_or_install("node", "nodejs=22", can_build).parent


def can_build(node: Path) -> bool:
    answer = subprocess.run([node, "-p", "process.versions.node"], capture_output=True, text=True)
    if answer.returncode or not shutil.which("npm", path=node.parent):
        return False
    version = tuple(map(int, answer.stdout.split(".")[:2]))
    # What Vite asks for.
    return (20, 19) <= version < (21, 0) or version >= (22, 12)


def digest(paths: list[Path]) -> str:
    hasher = hashlib.sha256()
    for path in paths:
        for file in files_under(path):
            hasher.update(bytes(file.relative_to(ROOT)) + file.read_bytes())
    return hasher.hexdigest()


def files_under(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif path.name not in ("node_modules", "dist"):
        for child in sorted(path.iterdir()):
            yield from files_under(child)


if __name__ == "__main__":
    try:
        if "--tools" in sys.argv:
            for package in sorted(WEB.glob("*/package.json")):
                install_packages(package.parent, tools=True)
        for page in SOURCES:
            build(page)
    except (StartupError, subprocess.CalledProcessError) as error:
        sys.exit(f"Cannot build the web pages: {error}")
