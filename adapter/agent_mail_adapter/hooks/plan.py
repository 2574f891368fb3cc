"""What a tool is about to do to files, as far as that can be foretold."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from agent_mail_adapter.coding_clients.events import Edit

GitAction = Literal["discard", "stash", "commit", "unstash"]


class Taken(NamedTuple):
    """Uncommitted changes that a git command would take."""

    path: str
    """Absolute, of a file."""
    how: GitAction
    digest: str = ""
    """For "unstash": the SHA-256 of the stash's version of the file, as it would be on disk."""
    stash: str = ""
    """For "unstash": the stash's commit."""

    @property
    def as_edit(self) -> Edit:
        return Edit(self.path, removes=True, is_likely=False)


class Plan(NamedTuple):
    edits: Sequence[Edit]
    """The plain writes."""
    taken: Sequence[Taken] = ()
    folders: Sequence[str] = ()
    """Where it may write any file: each folder that it runs in or names to git."""

    @property
    def touched(self) -> list[Edit]:
        return [*self.edits, *(each.as_edit for each in self.taken)]
