"""When a client was seen to fire its hooks in a repository, and when it was seen without them.

A firing confirms the settings only if it comes before a tool, from a process that started after
they last changed. The records are small files, since nearly every hook has one to touch.
"""

import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple, TypeVar

from agent_mail_adapter.coding_clients import settings_files
from agent_mail_adapter.coding_clients.base import CodingClient, digest
from agent_mail_adapter.coding_clients.settings_files import Unusable
from agent_mail_adapter.models.clock import DAY, spoken_time
from agent_mail_adapter.state import setups
from agent_mail_adapter.state.home import private_file
from agent_mail_adapter.state.repository import Repository

FOLDER = "sightings-1"
"""The number is that of the records' format."""
_KEPT_SECONDS = 90 * DAY


class _Record(NamedTuple):
    """A client's settings in one worktree. Its file's time is that of the last firing."""

    stamps: dict[str, float]
    """When each settings file was written. While these stay, none need be read."""
    digest: str
    changed: float
    """When the digest last changed."""
    has_fired: bool = False
    is_confirmed: bool = False


class Miss(NamedTuple):
    """A call from a client's session that no hook had seen."""

    title: str
    reached: str
    at: float
    process: str | None
    """The client's, if it is known."""

    def __str__(self) -> str:
        return f"{self.title} reached {self.reached} without its hooks at {spoken_time(self.at)}."

    def goes_on(self) -> bool:
        """Tell whether the client that lacked its hooks is seen to run."""
        from agent_mail_adapter.state import process_table

        return bool(self.process and process_table.command_of(self.process))


class Seen(NamedTuple):
    fired: float | None
    """When a hook last fired, with whatever settings."""
    confirmed: float | None
    """When one last fired before a tool, with the present settings."""


_Stored = TypeVar("_Stored", _Record, Miss)


def _load(path: str, kind: type[_Stored]) -> _Stored | None:
    with suppress(OSError, ValueError, TypeError), open(path, "rb") as file:
        return kind(**json.load(file))
    return None


class Sightings:
    """What was seen of one client's hooks in one repository."""

    def __init__(self, home: str, client: CodingClient, repository: Repository) -> None:
        self._folder = os.path.join(home, FOLDER)
        self._client, self._repository = client, repository
        self._prefix = os.path.join(self._folder, f"{client.name}-{digest(repository.identity)}-")
        self._here, self._missed = self._prefix + digest(repository.top), self._prefix + "missed"

    def note_start(self) -> None:
        """Note the settings as a session starts, before the client can rewrite them."""
        known = _load(self._here, _Record)
        if (record := self._updated(known)._replace(has_fired=True)) != known:
            self._store(self._here, record)

    def note_tool(self) -> None:
        """Note that this process is the client's hook before a tool."""
        known, miss = _load(self._here, _Record), _load(self._missed, Miss)
        record = self._updated(known)._replace(has_fired=True)
        if miss or not record.is_confirmed:
            from agent_mail_adapter.state import process_table

            process = process_table.client_above()
            if miss and (process == miss.process or not miss.goes_on()):
                os.remove(self._missed)
            if process_table.started_at(process) >= record.changed:
                record = record._replace(is_confirmed=True)
        if record == known:
            os.utime(self._here)
        else:
            self._store(self._here, record)

    def note_new_hooks(self, *, are_first: bool) -> None:
        """Start afresh, as set-up wrote the hooks. If they are the first, no client has older."""
        for path in self._paths(os.path.join(self._folder, f"{self._client.name}-")):
            os.remove(path)
        record = self._updated(None)
        self._store(self._here, record._replace(changed=0) if are_first else record)

    def note_miss(self, reached: str, process: str | None) -> str:
        """Note a call that came without the hooks, and word what the agent is to be told."""
        miss, earlier = Miss(self._client.title, reached, time.time(), process), self.miss()
        if process or not (earlier and earlier.goes_on()):
            with suppress(OSError):
                self._store(self._missed, miss)
        return (
            f"{miss.title} runs without the hooks of `ama` here, so nothing keeps you off other "
            "agents' files. Tell the user to run `ama doctor`, and reserve files before you edit."
        )

    def miss(self) -> Miss | None:
        """Return the last miss, unless that client has ended and hooks have fired since."""
        return _load(self._missed, Miss)

    def seen(self) -> Seen:
        """Look at every worktree. One with the same settings as this one confirms them."""
        present, fired, confirmed = self._settings_digest(), [], []
        for path in self._paths(self._prefix):
            if (record := _load(path, _Record)) and record.has_fired:
                fired.append(os.stat(path).st_mtime)
                if record.is_confirmed and record.digest == present:
                    confirmed.append(fired[-1])
        return Seen(max(fired, default=None), max(confirmed, default=None))

    def _updated(self, known: _Record | None) -> _Record:
        """Bring a record up to date with the settings files."""
        stamps = {}
        for file in self._client.settings_in(self._repository):
            with suppress(OSError):
                status = os.stat(file)
                stamps[file] = max(status.st_mtime if os.name == "nt" else 0, status.st_ctime)
        if known and known.stamps == stamps:
            return known
        present = self._settings_digest()
        if known and known.digest == present:
            return known._replace(stamps=stamps)
        is_one_gone = known and known.stamps.keys() - stamps.keys()
        changed = time.time() if is_one_gone else max(stamps.values(), default=0)
        return _Record(stamps, present, changed)

    def _settings_digest(self) -> str:
        """Digest what the settings say, apart from their layout and the client's own notes."""
        client, contents = self._client, list[object]()
        for file in dict.fromkeys(client.settings_in(self._repository)):
            try:
                settings = settings_files.read(file, client.syntax_of(file))
                contents.append(client.bearing_on_hooks(file, settings, self._repository.top))
            except Unusable:  # Such as a plugin's code.
                with suppress(OSError), open(file, "rb") as stream:
                    contents.append(stream.read())
        return digest(json.dumps([*filter(None, contents)], sort_keys=True, default=repr))

    def _paths(self, prefix: str) -> Iterator[str]:
        with suppress(FileNotFoundError), os.scandir(self._folder) as entries:
            yield from (e.path for e in entries if e.path.startswith(prefix) and "." not in e.name)

    def _store(self, path: str, record: _Record | Miss) -> None:
        draft = private_file(self._folder, f"draft.{os.getpid()}")
        with open(draft, "w", encoding="ascii") as file:
            json.dump(record._asdict(), file)
        os.replace(draft, path)
        for other in self._paths(self._folder):
            with suppress(FileNotFoundError):  # Another hook may be clearing up too.
                if os.stat(other).st_mtime < time.time() - _KEPT_SECONDS:
                    os.remove(other)


def of_set_up(home: str, clients: Iterable[CodingClient], top: str) -> list[Sightings]:
    """Return the sightings of those of these clients that are set up in a worktree."""
    found = setups.around(setups.load(home), top)
    names = found[0].clients if found else ()
    return [Sightings(home, each, Repository(top)) for each in clients if each.name in names]
