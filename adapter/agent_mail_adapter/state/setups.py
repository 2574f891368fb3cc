"""What a person chose for each repository at `ama-admin setup`.

Every hook on this host reads this first, so it loads only the standard library. It is in the state
folder and not in the repository, where a sandboxed agent could write it.
"""

import os
import zlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from agent_mail_adapter.models.outcome import Verdict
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
    wakes: bool = False
    """An idle agent is woken for pressing mail, or for a waiter."""
    declined_resident: bool = False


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
    """Write the set-ups, and mark their repositories. The caller holds the turn for `FILE`."""
    kept = {setup.repository for setup in setups}
    with suppress(Verdict):
        for ended in {setup.repository for setup in load(home)} - kept:
            with suppress(OSError):
                os.remove(mark_of(home, ended))
    documents.write(home, FILE, FORMAT, setups=[setup._asdict() for setup in setups])
    for repository in kept:
        # It may be gone or read-only, and the mark serves only to warn.
        with suppress(OSError), open(mark_of(home, repository), "wb") as mark:
            mark.write(os.fsencode(repository))


def waking(setups: Sequence[Setup], client: str) -> list[Setup]:
    """Pick the set-ups in which a client's idle agents are to be woken."""
    return [setup for setup in setups if setup.wakes and client in setup.clients]


def mark_of(home: str, repository: str) -> str:
    """Name the file in git's folder that shows a set-up after a move, or without the state."""
    git_dir = os.path.join(repository, ".git")
    name = f"ama-set-up-{zlib.crc32(os.fsencode(os.path.realpath(home))):08x}"
    return os.path.join(git_dir if os.path.isdir(git_dir) else repository, name)


def around(setups: Sequence[Setup], folder: str) -> tuple[Setup, str] | None:
    """Find the innermost worktree around a folder that is set up. Return its set-up and top."""
    while setups:
        repository = Repository(folder)
        for setup in setups:
            if repository.common_dir and same_folder(setup.repository, repository.identity):
                return setup, repository.top
        folder = os.path.dirname(repository.top)
        if repository.common_dir is None or folder == repository.top:
            break
    return None
