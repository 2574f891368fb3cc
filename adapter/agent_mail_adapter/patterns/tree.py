"""The ledger's files, as far as patterns depend on them."""

import os
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property

from agent_mail_adapter.patterns.files import Files, Kind
from agent_mail_adapter.patterns.spelling import below_root, nfc

# An extension, or a class of one character in a longer name, as in `NOTIC[E]`.
NAMES_A_FILE = re.compile(r"(?:[^/]\.[\w+~-]+|[^/]\[[\w ]\][^/]*|\[[\w ]\][^/]+)\Z")


class Tree:
    """A checkout at `root`. It remembers what it saw, so make one for each call.

    `mounts` maps a ledger prefix to its directory, where several repositories share a ledger.
    `files` gives the files of the repository in a directory.
    """

    def __init__(
        self,
        root: str,
        *,
        ignore_case: bool = False,
        mounts: Mapping[str, str] = {},
        files: Callable[[str], Files] = Files,
    ) -> None:
        self.root = root
        self.ignore_case = ignore_case
        self._mounts = {prefix.strip("/"): directory for prefix, directory in mounts.items()}
        self._files = cache(files)
        self._links: dict[str, list[str]] = {}

    def exists(self, name: str) -> bool:
        return self._kind(name) != "absent"

    def is_folder(self, name: str) -> bool:
        return self._kind(name) == "folder"

    def may_be_folder(self, name: str) -> bool:
        """True unless `name` is an existing file, or is absent and spelled like one."""
        kind = self._kind(name)
        return kind == "folder" or (kind == "absent" and not NAMES_A_FILE.search(name))

    def targets(self, name: str) -> list[str]:
        """Where on the ledger `name` leads, if it passes a link. The root is the empty name."""
        _, files, inner = self._place(name)
        if not (destinations := files.destinations(inner)):
            return []
        found = (below_root(real, self._prefixes) for real in destinations)
        names = (target.rstrip("/") for target in found if target is not None)
        return [target for target in dict.fromkeys(names) if target != name]

    def links_below(self, folder: str) -> list[str]:
        if folder not in self._links:
            inside = (p for p in self._mounts if p.startswith(f"{folder}/") or not folder)
            self._links[folder] = [
                nfc(posixpath.join(prefix, link))
                for prefix, files, inner in map(self._place, [folder, *inside])
                for link in files.links_below(inner)
            ]
        return self._links[folder]

    def ledger_prefixes(self, roots: Sequence[str]) -> dict[str, str]:
        """The ledger prefix of each mount's directory, and of each of this repository's `roots`."""
        mounted = {os.path.realpath(where): prefix for prefix, where in self._mounts.items()}
        own = next((mounted[root] for root in roots if root in mounted), "")
        return dict.fromkeys(roots, own) | mounted

    @cached_property
    def _prefixes(self) -> dict[str, str]:
        return {
            os.path.realpath(checkout): prefix
            for prefix, directory in {"": self.root, **self._mounts}.items()
            for checkout in self._files(directory).checkouts
        }

    def _place(self, name: str) -> tuple[str, Files, str]:
        """The prefix that `name` lies under, its files, and the rest of the name."""
        covering = [prefix for prefix in self._mounts if f"{name}/".startswith(f"{prefix}/")]
        if not covering:
            return "", self._files(self.root), name
        prefix = max(covering, key=len)
        return prefix, self._files(self._mounts[prefix]), name[len(prefix) + 1 :]

    def _kind(self, name: str) -> Kind:
        _, files, inner = self._place(name)
        return files.kind(inner) if inner else "folder"
