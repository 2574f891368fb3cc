"""Runs the unchanged server in its own environment, for as long as the parent process lives."""

import gc
import importlib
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


def main() -> None:
    threading.Thread(target=end_with_parent, args=(os.dup(0), sys.argv[1:]), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    # The import makes a great many objects and little garbage: collecting only slows it.
    gc.disable()
    cli = importlib.import_module("mcp_agent_mail.cli")
    gc.freeze()
    gc.enable()
    cli.app(["serve-http"])


if __name__ == "__main__":
    main()
