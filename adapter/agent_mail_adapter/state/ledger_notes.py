"""A note in a repository's git folder of a ledger whose key is not one of its paths.

Without it, another state folder that binds the repository could not know of that ledger.
"""

import os
from contextlib import suppress
from typing import Any

from agent_mail_adapter.state import documents
from agent_mail_adapter.state.repository import Repository

FORMAT = 1
FILE = "ama-ledgers.json"

_Notes = dict[str, dict[str, str]]
"""Each ledger's prefix by its key, by storage root."""


def _all(folder: str) -> _Notes:
    def parse(stored: Any) -> _Notes:
        return {root: dict(prefixes) for root, prefixes in stored["roots"].items()}

    return documents.read(folder, FILE, FORMAT, parse) or {}


def read(repository: Repository, root: str) -> dict[str, str]:
    return _all(repository.common_dir).get(root, {}) if repository.common_dir else {}


def add(repository: Repository, root: str, key: str, prefix: str) -> None:
    if folder := repository.common_dir:
        with suppress(PermissionError):  # A read-only mount can be bound too.
            notes = _all(folder)
            notes.setdefault(root, {})[key] = prefix
            documents.write(folder, FILE, FORMAT, roots=notes)
            os.chmod(os.path.join(folder, FILE), 0o644)
