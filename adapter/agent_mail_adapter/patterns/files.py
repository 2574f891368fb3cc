"""The files of one repository, as far as patterns depend on them."""

import os
import posixpath
import stat
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Literal

Kind = Literal["file", "link", "folder", "absent"]


class Files:
    """Every checkout counts, so that an answer does not depend on which of them asks."""

    def __init__(self, *checkouts: str) -> None:
        self.checkouts: Sequence[str] = checkouts
        self._seen: dict[tuple[str, str], tuple[Kind, str]] = {}

    def kind(self, name: str) -> Kind:
        kinds = (self._entry(checkout, name)[0] for checkout in self.checkouts)
        return next((kind for kind in kinds if kind != "absent"), "absent")

    def destinations(self, name: str) -> list[str]:
        """The real path of `name` in each checkout where it is a link, or lies behind one."""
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
        """The start of `name` that is not a folder, or else all of it, with its kind and path."""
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
            return "folder" if stat.S_ISDIR(mode) else "link" if stat.S_ISLNK(
                mode
            ) else "file", path
        return "absent", ""

    def _walk(self, checkout: str, folder: str) -> Iterator[tuple[str, bool]]:
        """Each name below the folder, and whether it is a link."""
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
