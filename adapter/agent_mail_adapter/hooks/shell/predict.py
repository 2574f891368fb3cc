"""Makes the plan of a shell command: what it writes, and whose changes it would take."""

import os
from collections.abc import Sequence
from contextlib import suppress

from agent_mail_adapter.coding_clients.events import Edit
from agent_mail_adapter.hooks.plan import Plan
from agent_mail_adapter.hooks.shell.bash import followed
from agent_mail_adapter.hooks.shell.git_commands import Forecast
from agent_mail_adapter.state.setups import Setup


def plan_of(command: str, folder: str, chosen: Sequence[Setup]) -> Plan:
    """Predict what a command does, without running it."""
    disk, edits = followed(command, folder), []
    forecast = Forecast(disk, chosen)
    forecast.follow()
    for edit in disk.edits:
        if not edit.whole_folder:
            edits.append(Edit(edit.path, edit.removes))
        elif not os.path.isdir(edit.path):  # A new folder may lie in one that is held.
            edits.append(Edit(edit.path, removes=True, is_likely=False))
        else:
            edits += _edits_below(edit.path, forecast)
    if not forecast.deadline.remaining():
        raise TimeoutError("git was too slow to say what this command would discard")
    edits += [Edit(path, removes=True) for path in forecast.written]
    return Plan([*dict.fromkeys(edits)], [*dict.fromkeys(forecast.taken)], [*disk.folders])


def _edits_below(folder: str, forecast: Forecast) -> list[Edit]:
    """List a folder's files, as `**/*.py` would be in the way of any folder as a whole."""
    with suppress(OSError):  # What cannot be judged passes.
        if checkout := forecast.checkout(folder):
            asked = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
            names = sorted(set(checkout.git_in(folder).fields(*asked)))
            return [Edit(os.path.join(folder, name), removes=True) for name in names]
    return []
