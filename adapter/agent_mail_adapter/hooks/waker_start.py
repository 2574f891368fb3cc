"""Starting a session's waker. It loads little, since a client may try at each turn's end."""

import os
import sys

from agent_mail_adapter.hooks.firing import Firing
from agent_mail_adapter.state import locks, setups
from agent_mail_adapter.state.variables import needed_variables


def is_wanted(firing: Firing) -> bool:
    """Tell whether the session whose turn ends is to have a waker."""
    client, event = firing.client, firing.event
    chosen = setups.waking(firing.chosen, client.name)
    if event.sub_agent or not (chosen and client.waker and client.has_a_prompt()):
        return False
    return bool(firing.visited.places(chosen, event.folder))


def _command(firing: Firing) -> list[str] | None:
    """Build the waker's command, if the session is to have one and has none."""
    client, event = firing.client, firing.event
    if not is_wanted(firing) or locks.is_held(firing.visited.waker):
        return None
    module = [sys.executable, "-E", "-P", "-m", "agent_mail_adapter.hooks.waker"]
    return [*module, firing.home, client.name, event.session, event.folder]


def _environment(firing: Firing) -> dict[str, str]:
    return needed_variables(firing.home, firing.client.wake_variables)


def detach(firing: Firing) -> None:
    """Start the waker apart from the hook, for a client that is woken from outside."""
    if command := _command(firing):
        from subprocess import DEVNULL, Popen

        env = _environment(firing)
        Popen(
            command, env=env, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True
        )


def become(firing: Firing) -> None:
    """Turn into the waker, for a client that awaits its end."""
    if command := _command(firing):
        os.execve(command[0], command, _environment(firing))
