"""Starting a session's waker. It loads little, since a client may try at each turn's end."""

import os
import sys

from agent_mail_adapter.hooks.firing import Firing
from agent_mail_adapter.state import locks, setups


def is_wanted(firing: Firing) -> bool:
    """Tell whether the session whose turn ends is to have a waker."""
    client, event = firing.client, firing.event
    chosen = setups.waking(firing.chosen, client.name)
    if event.sub_agent or not (chosen and client.waker and client.has_a_prompt()):
        return False
    return bool(firing.session_files.places(chosen, event.folder))


def start(firing: Firing) -> None:
    """Start the session's waker, if it is to have one and has none.

    For a client that awaits the waker's end, this process turns into it.
    """
    client, event = firing.client, firing.event
    if not is_wanted(firing) or locks.is_held(firing.session_files.waker):
        return
    from subprocess import DEVNULL, Popen

    from agent_mail_adapter.state.variables import needed_variables

    command = [sys.executable, "-E", "-P", "-m", "agent_mail_adapter.hooks.waker"]
    command += [firing.home, client.name, event.session, event.folder]
    env = needed_variables(firing.home, client.wake_variables)
    if client.waker == "awaited":
        os.execve(command[0], command, env)
    Popen(command, env=env, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True)
