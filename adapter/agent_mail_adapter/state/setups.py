"""What a person chose for each repository at `ama-admin setup`.

Every hook on this host reads this first, so it loads only the standard library. It is in the state
folder and not in the repository, where a sandboxed agent could write it.
"""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from agent_mail_adapter.state import documents
from agent_mail_adapter.state.repository import Repository, same_folder

FORMAT = 2
FILE = "setups.json"


class Setup(NamedTuple):
    repository: str
    """`Repository.identity`."""
    clients: Sequence[str]
    claims: bool = True
    """An agent at work keeps others off the files that it has changed."""
    made_binding: bool = False
    """Set-up bound the repository, so undoing it unbinds."""
    resident: bool = False
    declined_claims: bool = False
    """The person turned claims off, so a later set-up leaves them off."""


def load(home: str) -> list[Setup]:
    def parse(stored: Any) -> list[Setup]:
        entries = documents.checked(stored["setups"], list, "setups")
        if stored["format"] == 1:
            from agent_mail_adapter.state.migrations import setup_from_format_1

            entries = map(setup_from_format_1, entries)
        return [documents.record(Setup, entry) for entry in entries]

    otherwise = "run `ama-admin setup` in each repository, or undo the set-up"
    return documents.read(home, FILE, FORMAT, parse, otherwise) or []


def store(home: str, setups: Sequence[Setup]) -> None:
    """The caller holds the turn for `FILE`."""
    documents.write(home, FILE, FORMAT, setups=[setup._asdict() for setup in setups])


def around(setups: Sequence[Setup], folder: str) -> tuple[Setup, str] | None:
    """The set-up of the innermost worktree around the folder that has one, and its top."""
    while setups:
        repository = Repository(folder)
        for setup in setups:
            if repository.common_dir and same_folder(setup.repository, repository.identity):
                return setup, repository.top
        folder = os.path.dirname(repository.top)
        if repository.common_dir is None or folder == repository.top:
            break
    return None
