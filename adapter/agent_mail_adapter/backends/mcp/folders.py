"""Stores `src/**` as a folder, on a server that sweeps a glob file by file.

Such a server reads patterns as .gitignore does, where `pkg/src/` and `/src/` match exactly what
`pkg/src/**` and `src/**` do. The rules go on seeing the caller's spelling.
"""

import hashlib
import re
from collections.abc import Sequence
from typing import NamedTuple

from agent_mail_adapter.state.tables import State, Table

# Brackets in a folder's name would no longer be read as a class too.
_PLAIN_NAME = r"[^*?\[\\/]+"
_WHOLE_FOLDER = re.compile(rf"(?:{_PLAIN_NAME}/)+\*\*")
_TOP_FOLDER = re.compile(rf"/{_PLAIN_NAME}/")


class _Glob(NamedTuple):
    """A folder that stands on the server for an agent's `folder/**`."""

    digest: str


_GLOBS = Table("folder_globs", _Glob)


class Folders:
    def __init__(self, project_key: str, state: State) -> None:
        self._key, self._globs = project_key, state[_GLOBS]

    def to_store(self, agent: str, patterns: Sequence[str]) -> list[str]:
        """Spell the patterns for the server, noting the caller's first: the reply may be lost."""
        stored = [self._cheapest(pattern) for pattern in patterns]
        for asked, folder in zip(patterns, stored, strict=True):
            if folder.endswith("/") and not folder.startswith("/"):
                if folder == asked:
                    self._globs.delete(digest=_digest(agent, folder))
                else:
                    self._globs.put(_Glob(_digest(agent, folder)))
        return stored

    def as_asked(self, agent: str, stored: str) -> str:
        """Give a stored pattern the caller's spelling again."""
        if self._is_top_folder(stored):
            return f"{stored[1:]}**"
        is_noted = stored.endswith("/") and self._globs.get(digest=_digest(agent, stored))
        return f"{stored}**" if is_noted else stored

    def _cheapest(self, pattern: str) -> str:
        if not _WHOLE_FOLDER.fullmatch(pattern):
            return pattern
        from agent_mail_adapter.patterns import blocks_mail

        folder = pattern.removesuffix("**")
        if self._is_top_folder(f"/{folder}"):  # Without the slash, it matches at any depth.
            return f"/{folder}"
        is_wider = folder.count("/") == 1
        return pattern if is_wider and blocks_mail(folder, server="gitignore") else folder

    def _is_top_folder(self, stored: str) -> bool:
        """Recognise `/src/`. In a project at `/app`, another's `/app/` may mean all of it."""
        return bool(_TOP_FOLDER.fullmatch(stored)) and not f"{self._key}/".startswith(stored)


def _digest(agent: str, stored: str) -> str:
    return hashlib.sha256(f"{agent.lower()} {stored}".encode(errors="replace")).hexdigest()
