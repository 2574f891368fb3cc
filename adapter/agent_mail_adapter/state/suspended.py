"""Finds the suspended processes that hold up a state folder's other users. It only looks."""

import os
from contextlib import suppress

import psutil

from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.state.process_table import UNREADABLE, every_process

_SUSPENDED = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)


def using(path: str) -> list[int]:
    """List the suspended processes that have a file open."""
    wanted, found = os.path.realpath(path), []
    for process in every_process():
        with suppress(*UNREADABLE):
            if process.status() in _SUSPENDED and wanted in (e.path for e in process.open_files()):
                found.append(process.pid)
    return found


def advice(path: str) -> str:
    """Name the suspended users of a file that stayed locked, in sentences that follow another."""
    if not (pids := using(path)):
        return ""
    return (
        f" A suspended process is in the way: {listed(map(str, pids))}. The user can resume it "
        f"with `kill -CONT {' '.join(map(str, pids))}`, or end it."
    )
