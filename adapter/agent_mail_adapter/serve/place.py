"""Whether a folder was set up. Every start of a client asks, so only the standard library loads."""

import os

from agent_mail_adapter.state import setups
from agent_mail_adapter.state.home import state_home


def set_up_worktree(folder: str | None = None) -> str | None:
    """Around the folder, or the current one."""
    try:
        folder = folder or os.getcwd()
    except FileNotFoundError:
        return None
    found = setups.around(setups.load(state_home()), folder)
    return found[1] if found else None
