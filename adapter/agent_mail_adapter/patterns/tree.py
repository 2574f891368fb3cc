"""The project's files, as far as patterns depend on them."""

import os
import re
import stat
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Literal

_HAS_EXTENSION = re.compile(r"[^/]\.[\w+~-]+\Z")

_Kind = Literal["file", "folder", "absent"]


class Tree:
    """A checkout at `root`. It remembers what it saw, so make one for each call.

    `mounts` maps a ledger prefix to its directory, where several repositories share a ledger.
    """

    def __init__(
        self, root: str, *, ignore_case: bool = False, mounts: Mapping[str, str] = {}
    ) -> None:
        self.root = root
        self.ignore_case = ignore_case
        self._mounts = {prefix.strip("/"): directory for prefix, directory in mounts.items()}
        self._kinds: dict[str, _Kind] = {}

    def is_folder(self, name: str) -> bool:
        return self._kind(name) == "folder"

    def may_be_folder(self, name: str) -> bool:
        """True unless `name` is an existing file, or is absent and has an extension."""
        kind = self._kind(name)
        return kind == "folder" or (kind == "absent" and not _HAS_EXTENSION.search(name))

    def ledger_prefixes(self, roots: Sequence[str]) -> dict[str, str]:
        """The ledger prefix of each mount's directory, and of each of this repository's `roots`."""
        mounted = {os.path.realpath(where): prefix for prefix, where in self._mounts.items()}
        own = next((mounted[root] for root in roots if root in mounted), "")
        return dict.fromkeys(roots, own) | mounted

    def _kind(self, name: str) -> _Kind:
        if name not in self._kinds:
            self._kinds[name] = self._look_up(name)
        return self._kinds[name]

    def _look_up(self, name: str) -> _Kind:
        directory = self.root
        covering = [prefix for prefix in self._mounts if f"{name}/".startswith(f"{prefix}/")]
        if covering:
            prefix = max(covering, key=len)
            if prefix == name:
                return "folder"
            directory, name = self._mounts[prefix], name[len(prefix) + 1 :]
        for spelling in dict.fromkeys((name, unicodedata.normalize("NFD", name))):
            try:
                # To git a symbolic link is a file, wherever it points.
                mode = os.lstat(f"{directory}/{spelling}").st_mode
            except OSError:
                continue
            return "folder" if stat.S_ISDIR(mode) else "file"
        return "absent"
