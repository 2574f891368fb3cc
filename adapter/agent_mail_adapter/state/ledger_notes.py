"""Notes in a repository's git folder of which ledgers are its own, and which are not.

Without them, another state folder that binds the repository could not know.
"""

import errno
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from agent_mail_adapter.state import documents
from agent_mail_adapter.state.repository import Repository

FORMAT = 1
FILE = "ama-ledgers.json"
HISTORY_FORMAT = 1
HISTORY_FILE = "ama-bound.json"

_Notes = dict[str, dict[str, str]]
"""Each ledger's prefix by its key, by storage root."""


def _all(folder: str) -> _Notes:
    def parse(stored: Any) -> _Notes:
        return dict(documents.checked(stored["roots"], _Notes, "roots"))

    return documents.read(folder, FILE, FORMAT, parse, "call again") or {}


def read(repository: Repository, root: str) -> dict[str, str]:
    return _all(repository.common_dir).get(root, {}) if repository.common_dir else {}


def _write(folder: str, file: str, version: int, **content: Any) -> None:
    try:
        documents.write(folder, file, version, **content)
        os.chmod(os.path.join(folder, file), 0o644)
    except OSError as error:
        # A read-only mount can be bound too, and another state folder may have moved the draft.
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOENT):
            raise


def add(repository: Repository, root: str, key: str, prefix: str) -> None:
    """Note a ledger whose key is not a path that the repository will always have."""
    if folder := repository.common_dir:
        notes = _all(folder)
        if notes.setdefault(root, {}).get(key) != prefix:
            notes[root][key] = prefix
            _write(folder, FILE, FORMAT, roots=notes)


class History(NamedTuple):
    """How the repository was bound. It travels with a git folder that is copied or mounted."""

    bound_at: dict[str, list[str]]
    """Each `Repository.identity` that it had when it was bound, by project key."""
    apart: list[str]
    """The keys of ledgers that a person kept it apart from, or moved it away from."""


def history(repository: Repository) -> History:
    def parse(stored: Any) -> History:
        return documents.record(History, {name: stored[name] for name in History._fields})

    folder = repository.common_dir
    found = folder and documents.read(folder, HISTORY_FILE, HISTORY_FORMAT, parse, "call again")
    return found or History({}, [])


def add_to_history(repository: Repository, key: str, apart: Iterable[str] = ()) -> None:
    old = history(repository)
    places = sorted({*old.bound_at.get(key, ()), repository.identity})
    new = History(old.bound_at | {key: places}, sorted({*old.apart, *apart} - {key}))
    if repository.common_dir and new != old:
        _write(repository.common_dir, HISTORY_FILE, HISTORY_FORMAT, **new._asdict())
