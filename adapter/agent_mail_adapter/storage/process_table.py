"""This host's processes. One that cannot be read never hides the others."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import psutil

# On macOS, psutil lets the last three out for a process that is protected or just ending.
UNREADABLE = (psutil.Error, OSError, SystemError, RuntimeError)


def every_process() -> Iterator[psutil.Process]:
    for pid in psutil.pids():
        with suppress(*UNREADABLE):
            yield psutil.Process(pid)


def descendants(pid: int) -> list[psutil.Process]:
    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.NoSuchProcess:
        return []
    except UNREADABLE:  # That quick look fails whole if any process on the host does.
        children = _children_by_parent()
    found = children.pop(pid, [])
    for process in found:
        found += children.pop(process.pid, [])
    return found


def _children_by_parent() -> dict[int, list[psutil.Process]]:
    children = defaultdict(list)
    with suppress(*UNREADABLE):
        for process in every_process():
            with suppress(*UNREADABLE):
                # Unlike `ppid`, this does not take a reused id for the parent.
                if parent := process.parent():
                    children[parent.pid].append(process)
    return children
