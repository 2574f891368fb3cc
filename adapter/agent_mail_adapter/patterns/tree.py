"""The ledger's files, as far as patterns depend on them."""

import os
import posixpath
import re
import stat
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import Literal

from agent_mail_adapter.patterns.spelling import below_root, nfc

Kind = Literal["file", "link", "folder", "absent"]

# An extension, or a class of one character in a longer name, as in `NOTIC[E]`.
NAMES_A_FILE = re.compile(r"(?:[^/]\.[\w+~-]+|[^/]\[[\w ]\][^/]*|\[[\w ]\][^/]+)\Z")


class Files:
    """The files of all checkouts, so that an answer does not depend on which of them asks."""

    def __init__(self, *checkouts: str) -> None:
        self.checkouts: Sequence[str] = checkouts
        self._seen: dict[tuple[str, str], tuple[Kind, str]] = {}

    def kind(self, name: str) -> Kind:
        kinds = (self._entry(checkout, name)[0] for checkout in self.checkouts)
        return next((kind for kind in kinds if kind != "absent"), "absent")

    def destinations(self, name: str) -> list[str]:
        """Give the real path of `name` in each checkout where it is a link, or lies behind one."""
        found = []
        for checkout in self.checkouts:
            start, kind, path = self._first_non_folder(checkout, name)
            if kind == "link":
                target = os.path.join(os.path.dirname(path), self._link_text(path))
                found.append(os.path.realpath(target + name[len(start) :]))
        return found

    def links_below(self, folder: str) -> list[str]:
        return [name for name, is_link in self._walk(self.checkouts[0], folder) if is_link]

    def _first_non_folder(self, checkout: str, name: str) -> tuple[str, Kind, str]:
        """Find the start of `name` that is no folder, or else all of it, with kind and path."""
        end = 0
        while True:
            end = name.find("/", end + 1)
            start = name if end < 0 else name[:end]
            kind, path = self._entry(checkout, start)
            if kind != "folder" or end < 0:
                return start, kind, path

    def _link_text(self, path: str) -> str:
        return os.readlink(path)

    def _entry(self, checkout: str, name: str) -> tuple[Kind, str]:
        if (checkout, name) not in self._seen:
            self._seen[checkout, name] = self._look_up(checkout, name)
        return self._seen[checkout, name]

    def _look_up(self, checkout: str, name: str) -> tuple[Kind, str]:
        for spelling in dict.fromkeys((name, unicodedata.normalize("NFD", name))):
            path = f"{checkout}/{spelling}"
            try:
                mode = os.lstat(path).st_mode
            except (OSError, ValueError):
                continue
            if stat.S_ISDIR(mode):
                return "folder", path
            return "link" if stat.S_ISLNK(mode) else "file", path
        return "absent", ""

    def _walk(self, checkout: str, folder: str) -> Iterator[tuple[str, bool]]:
        """Yield each name below the folder, and whether it is a link."""
        pending = [(folder, self._entry(checkout, folder)[1] if folder else checkout)]
        while pending:
            folder, path = pending.pop()
            try:
                with os.scandir(path) as listing:
                    entries = [entry for entry in listing if entry.name != ".git"]
            except OSError:
                continue
            for entry in entries:
                name = posixpath.join(folder, entry.name)
                yield name, entry.is_symlink()
                if entry.is_dir(follow_symlinks=False):
                    pending.append((name, entry.path))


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
        """Tell whether `name` is a folder, or is absent and not spelled like a file."""
        kind = self._kind(name)
        return kind == "folder" or (kind == "absent" and not NAMES_A_FILE.search(name))

    def targets(self, name: str) -> list[str]:
        """List where on the ledger `name` leads, if it passes a link. The root's name is empty."""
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
        """Give the ledger prefix of each mount's directory, and of this repository's `roots`."""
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
        """Give the prefix that `name` lies under, its files, and the rest of the name."""
        covering = [prefix for prefix in self._mounts if f"{name}/".startswith(f"{prefix}/")]
        if not covering:
            return "", self._files(self.root), name
        prefix = max(covering, key=len)
        return prefix, self._files(self._mounts[prefix]), name[len(prefix) + 1 :]

    def _kind(self, name: str) -> Kind:
        _, files, inner = self._place(name)
        return files.kind(inner) if inner else "folder"
