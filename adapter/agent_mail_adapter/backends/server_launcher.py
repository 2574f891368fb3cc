"""Runs the unchanged server. This is a script for the Python of the server's own environment.

serve-http with-parent [FOLDER...]   ends with its parent, and then deletes these folders
serve-http detached LOCK FILE        stays; LOCK is an open file, and FILE is locked once ready
"""

import gc
import importlib
import logging
import os
import shutil
import sys
import threading


def end_with_parent(lifeline: int, throwaway: list[str]) -> None:
    # The parent never writes, so this returns when it dies, however it dies.
    os.read(lifeline, 1)
    for directory in throwaway:
        shutil.rmtree(directory, ignore_errors=True)
    os._exit(1)


def detach(running: int, ready: str) -> None:
    """Leave the starter's processes, and lock `ready` as soon as the port is the server's."""
    assert sys.platform != "win32"
    import fcntl

    if os.fork():
        os._exit(0)
    os.set_inheritable(running, False)
    os.ftruncate(running, 0)
    os.pwrite(running, str(os.getpid()).encode(), 0)

    def note_ready(record: logging.LogRecord) -> bool:
        if record.getMessage().startswith("Uvicorn running on"):
            fcntl.flock(os.open(ready, os.O_RDWR), fcntl.LOCK_EX)
        return True

    logging.getLogger("uvicorn.error").addFilter(note_ready)
    # It runs for months, and a line for each request would fill the disk.
    logging.getLogger("uvicorn.access").addFilter(lambda record: False)


def main() -> None:
    command, life, *rest = sys.argv[1:]
    if life == "detached":
        detach(int(rest[0]), rest[1])
    else:
        threading.Thread(target=end_with_parent, args=(os.dup(0), rest), daemon=True).start()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    # The import makes a great many objects and little garbage: collecting only slows it.
    gc.disable()
    cli = importlib.import_module("mcp_agent_mail.cli")
    gc.freeze()
    gc.enable()
    cli.app([command])


if __name__ == "__main__":
    main()
