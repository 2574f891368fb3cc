"""What a shell command is about to write, and which uncommitted changes it would take."""

import os
from collections.abc import Sequence
from typing import Literal, NamedTuple

from agent_mail_adapter.coding_clients.events import Edit
from agent_mail_adapter.hooks.firing import DEFAULT_SECONDS
from agent_mail_adapter.hooks.shell_edits import followed
from agent_mail_adapter.state import setups
from agent_mail_adapter.state.repository import git
from agent_mail_adapter.state.setups import Setup


class Taken(NamedTuple):
    path: str
    """Absolute, of a file."""
    how: Literal["discard", "stash", "commit", "unstash"]
    digest: str = ""
    """For "unstash": the SHA-256 of the stash's version of the file, as it would be on disk."""


class Plan(NamedTuple):
    edits: list[Edit]
    """The plain writes."""
    taken: list[Taken]
    folders: list[str]
    """Each folder that the command runs in or names to git."""


def plan_of(command: str, folder: str, chosen: Sequence[Setup]) -> Plan:
    """Foretell what a command does, without running it."""
    disk, edits = followed(command, folder), []
    for edit in disk.edits:
        if not edit.whole_folder:
            edits.append(Edit(edit.path, edit.removes))
        elif not os.path.isdir(edit.path):  # A new folder may lie in one that is held.
            edits.append(Edit(edit.path, removes=True, is_likely=False))
        elif setups.around(chosen, edit.path):
            edits += _edits_below(edit.path, edit.restored_from)
    folders = list(dict.fromkeys([folder, *(call.folder for call in disk.git_calls)]))
    if all(call.action != "commit" for call in disk.git_calls):
        return Plan(edits, [], folders)
    from agent_mail_adapter.hooks.shell_git import committed

    return Plan(
        edits, [Taken(path, "commit") for path in committed(disk.git_calls, chosen)], folders
    )


def _edits_below(folder: str, restored_from: str | None) -> list[Edit]:
    """List a folder's files, as `**/*.py` would be in the way of any folder as a whole."""
    asked = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    if restored_from is not None:
        source = filter(None, [restored_from])
        asked = ["diff", "-z", "--name-only", "--relative", "--end-of-options", *source, "--", "."]
    try:
        names = os.fsdecode(git(folder, "--no-optional-locks", *asked, timeout=DEFAULT_SECONDS))
    except OSError:  # As for a folder that is not there. What cannot be judged passes.
        return []
    return [Edit(os.path.join(folder, name), removes=True) for name in names.split("\0") if name]
