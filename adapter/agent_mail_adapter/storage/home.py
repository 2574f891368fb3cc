"""The owner-only folder that holds all state."""

import os
import threading

_CREATING = threading.Lock()


def state_home(given: str | os.PathLike[str] | None = None) -> str:
    home = given or os.environ.get("AMA_HOME")
    if not home:
        from platformdirs import user_state_dir

        home = user_state_dir("agent-mail-adapter", appauthor=False)
    return os.path.abspath(os.path.expanduser(home))


def private_file(folder: str, name: str) -> str:
    """The path of a file that exists, and that only its owner can read."""
    path = os.path.join(folder, name)
    # Closing a descriptor drops the whole process's SQLite locks on that file, so no thread may
    # learn of the file while another still has it open here.
    with _CREATING:
        if not os.path.exists(path):
            os.makedirs(folder, mode=0o700, exist_ok=True)
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
    return path
