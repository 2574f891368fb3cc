"""The repositories in which a session has worked, so that its hooks find them from any folder,
and the events that its hooks have taken.

Every hook on this host reads this, so these are small files for each session, and not the database.
"""

import json
import os
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress

from agent_mail_adapter.state import setups
from agent_mail_adapter.state.home import private_file
from agent_mail_adapter.state.repository import Repository
from agent_mail_adapter.state.setups import Setup

_KEPT_SECONDS = 30 * 86_400


class SessionFiles:
    def __init__(self, home: str, client: str, session_id: str) -> None:
        self._folder = os.path.join(home, "sessions")
        self._session = f"{client}:{session_id}"
        self.path = os.path.join(self._folder, f"{zlib.crc32(ascii(self._session).encode()):08x}")
        """The names of the session's other files start with it."""
        self.waker = f"{self.path}.waker"
        """The file that the session's waker holds."""

    def _tops(self) -> dict[str, str]:
        """The last worktree of each repository."""
        tops = {}
        with suppress(OSError, ValueError), open(self.path, encoding="ascii") as file:
            for session, identity, top in map(json.loads, file):
                if session == self._session:
                    tops[identity] = top
        return tops

    def add(self, repository: Repository) -> None:
        if self._tops().get(repository.identity) != repository.top:
            os.makedirs(self._folder, mode=0o700, exist_ok=True)
            with open(self.path, "a", encoding="ascii") as file:
                file.write(json.dumps([self._session, repository.identity, repository.top]) + "\n")

    def is_first_warning(self, top: str) -> bool:
        """Tell whether the session is yet to hear that a checkout is unprotected, and note it."""
        path = f"{self.path}-{zlib.crc32(os.fsencode(top)):08x}"
        is_first = not os.path.exists(path)
        with suppress(OSError):
            private_file(*os.path.split(path))
        return is_first

    def places(self, chosen: Sequence[Setup], folder: str) -> list[str]:
        """One worktree of each repository that is set up, and first the one around `folder`."""
        here = setups.around(chosen, folder)
        tops = {here[0].repository: here[1]} if here else {}
        for identity, top in self._tops().items():
            if any(setup.repository == identity for setup in chosen) and os.path.isdir(identity):
                is_there = Repository(top).identity == identity
                tops.setdefault(identity, Repository(top if is_there else identity).top)
        return list(tops.values())

    def is_first(self, event: str, hook: str) -> bool:
        """Tell whether no other copy of the hook has taken this event. Both ids are digests.

        The copy that took it also takes its repeats, so a tool that is tried again is judged again.
        """
        with suppress(OSError, ValueError):
            os.makedirs(self._folder, mode=0o700, exist_ok=True)
            with open(f"{self.path}.events", "a+b", buffering=0) as file:
                file.write(line := f"{event} {hook}\n".encode())
                file.seek(0)
                taken = file.readall()
            return taken.index(f"{event} ".encode()) == taken.index(line)
        return True

    def forget(self) -> None:
        """Remove this session's files, and those of clients that were killed long ago."""
        with suppress(OSError), os.scandir(self._folder) as entries:
            for entry in entries:
                is_own = entry.path.startswith(self.path)
                if is_own or entry.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    os.remove(entry.path)
