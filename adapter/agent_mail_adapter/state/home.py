"""The owner-only folder that holds all state. Every call loads this, so it imports little."""

import _thread
import os
import sys

_CREATING = _thread.allocate_lock()


def state_home(given: str | os.PathLike[str] | None = None) -> str:
    home = given or os.environ.get("AMA_HOME")
    if not home and sys.platform == "linux" and "XDG_STATE_HOME" not in os.environ:
        home = "~/.local/state/agent-mail-adapter"  # As below, without the time to load that.
    if not home:
        from platformdirs import user_state_dir

        home = user_state_dir("agent-mail-adapter", appauthor=False)
    return os.path.abspath(os.path.expanduser(home))


def private_file(folder: str, name: str) -> str:
    """Return a file's path. If it is missing, create it so that only its owner can read it."""
    path = os.path.join(folder, name)
    # Closing a descriptor drops the whole process's SQLite locks on that file, so no thread may
    # learn of the file while another still has it open here.
    with _CREATING:
        if not os.path.exists(path):
            os.makedirs(folder, mode=0o700, exist_ok=True)
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
    return path
