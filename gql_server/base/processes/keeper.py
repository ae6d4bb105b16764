"""Runs a command, and ends all that it started when it exits, on SIGTERM, or when the worker dies.

A program of its own, because a worker that got SIGKILL can clean up nothing: `keeper.py WORKER_PID COMMAND...`.
It imports only the standard library, so that it starts in milliseconds.
"""

import ctypes
import os
import select
import signal
import sys
import time
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36
_WATCH_SECONDS = 0.2
_GRACE_SECONDS = 0.5
_CANNOT_RUN = 127


def main(worker: int, command: list[str]) -> int:
    if sys.platform == "linux":
        # Orphans become our children, so a daemon that left the process group is still found.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    for number in (signal.SIGTERM, signal.SIGCHLD):
        signal.signal(number, lambda *_: None)
    try:
        child = os.posix_spawn(command[0], command, os.environ, setpgroup=0, setsigdef=[signal.SIGPIPE, signal.SIGXFSZ])
    except OSError as error:
        print(f"The command could not be started: {error.strerror}.", file=sys.stderr)
        return _CANNOT_RUN
    statuses: dict[int, int] = {}
    while child not in statuses and os.getppid() == worker:
        if select.select([signals], [], [], _WATCH_SECONDS)[0] and signal.SIGTERM in os.read(signals, 512):
            break
        _reap(statuses)
    _end_tree(child, statuses)
    code = os.waitstatus_to_exitcode(statuses[child])
    return code if code >= 0 else 128 - code


def _end_tree(group: int, statuses: dict[int, int]) -> None:
    _signal_tree(group, signal.SIGTERM)
    deadline = time.monotonic() + _GRACE_SECONDS
    while _reap(statuses):
        if time.monotonic() > deadline:
            _signal_tree(group, signal.SIGKILL)
        time.sleep(0.01)
    with suppress(OSError):
        os.killpg(group, signal.SIGKILL)


def _reap(statuses: dict[int, int]) -> bool:
    """Whether a child is still alive."""
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            statuses[ended[0]] = ended[1]
    except ChildProcessError:
        return False
    return True


def _signal_tree(group: int, number: int) -> None:
    for target in (-group, *_descendants_outside(group)):
        with suppress(OSError):
            os.kill(target, number)


def _descendants_outside(group: int) -> list[int]:
    """Empty where there is no /proc."""
    children: dict[int, list[tuple[int, int]]] = {}
    for name in os.listdir("/proc") if sys.platform == "linux" else ():  # noqa: PTH208
        if name.isdigit():
            with suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as stat:  # noqa: PTH123
                parent, its_group = map(int, stat.read().rpartition(b")")[2].split()[1:3])
                children.setdefault(parent, []).append((int(name), its_group))
    found = children.pop(os.getpid(), [])
    for pid, _ in found:
        found.extend(children.pop(pid, []))
    return [pid for pid, its_group in found if its_group != group]


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2:]))
