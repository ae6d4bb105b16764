"""The files that a session may reach. All of it blocks: call it in a thread."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gql_server.base.errors import ToolError, misconfigured

_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


@dataclass(frozen=True, slots=True)
class Workspace:
    roots: list[Path]
    accessible_paths: list[str]

    def working_directory(self) -> Path | None:
        """The first accessible directory; None for a session that has no paths."""
        directory = next((path for path, _ in self._grants() if path.is_dir()), None)
        if directory is None and self.accessible_paths:
            raise misconfigured("None of the session's accessiblePaths is a directory under the configured roots.")
        return directory

    def resolve(self, path: str) -> Path:
        """Gives the real path. Raises ToolError for one outside."""
        return self._locate(path)[0]

    @contextmanager
    def open(self, path: str, flags: int) -> Iterator[int]:
        """Opens a file, and with O_CREAT makes its directories. Raises ToolError for a path outside, and OSError."""
        target, grant, root = self._locate(path)
        # The path was checked with its links resolved. Walking it without following any defeats a later swap.
        descriptor = os.open(root, _DIRECTORY)
        try:
            here = root
            for name in target.relative_to(root).parts:
                here /= name
                if here != target and flags & os.O_CREAT and here.is_relative_to(grant):
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=descriptor)
                # Without O_NONBLOCK, opening a FIFO waits for its other end.
                mode = flags | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY if here == target else _DIRECTORY
                parent, descriptor = descriptor, os.open(name, mode, 0o666, dir_fd=descriptor)
                os.close(parent)
            yield descriptor
        finally:
            os.close(descriptor)

    def _locate(self, path: str) -> tuple[Path, Path, Path]:
        grants = self._grants()
        if not grants:
            raise ToolError("This session has no accessible paths.")
        base = next((grant for grant, _ in grants if not grant.is_file()), grants[0][0].parent)
        target = _real(base / path)
        for grant, root in grants:
            if target.is_relative_to(grant):
                return target, grant, root
        raise ToolError(f"{path} is outside the session's accessible paths.")

    def _grants(self) -> list[tuple[Path, Path]]:
        """Each accessible path with its root. It was stored without links, so one that has them now was swapped."""
        roots = [_real(root) for root in self.roots]
        grants = [path for path in map(Path, self.accessible_paths) if _real(path) == path]
        return [(grant, root) for grant in grants for root in roots if grant.is_relative_to(root)]


def _real(path: Path) -> Path:
    # Unlike `Path.resolve`, this does not raise on a loop of links; opening the path then does.
    return Path(os.path.realpath(path))
