"""A repository's files, with what only git knows: which are ignored, and which are left out."""

import glob
import os
import posixpath
from collections.abc import Iterator, Sequence
from functools import cached_property

from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.patterns import Files, Kind
from agent_mail_adapter.patterns.spelling import nfc
from agent_mail_adapter.state.repository import Repository, git

# Reading this many names costs about as much as starting git.
_NAMES_WORTH_READING = 2000
_LINK, _SUBMODULE = "120000", "160000"


def files_in(directory: str, deadline: Deadline, clones: Sequence[Repository] = ()) -> Files:
    repository = Repository(directory)
    if repository.common_dir is None or repository.top != repository.path:
        return Files(directory)
    return _GitFiles(repository, deadline, clones)


class _GitFiles(Files):
    def __init__(
        self, repository: Repository, deadline: Deadline, clones: Sequence[Repository]
    ) -> None:
        super().__init__(*(top for each in (repository, *clones) for top in each.worktrees()))
        self._mains = [each.main for each in (repository, *clones)]
        self._repository, self._deadline = repository, deadline
        self._names_left = _NAMES_WORTH_READING
        self._listings: dict[str, list[str]] = {}

    def links_below(self, folder: str) -> list[str]:
        """List the links that git does not ignore: `node_modules` links every package."""
        start = f"{folder}/" if folder else ""
        links = [name for name, (mode, _) in self._sparse_index.items() if mode == _LINK]
        for checkout in dict.fromkeys((self._repository.top, *self._mains)):
            if self._may_have_links(checkout, folder):
                links += self._links(checkout)
        return [link for link in dict.fromkeys(links) if link.startswith(start)]

    def _may_have_links(self, checkout: str, folder: str) -> bool:
        for _, is_link in self._walk(checkout, folder):
            self._names_left -= 1
            if is_link or self._names_left < 0:
                return True
        return False

    def _links(self, checkout: str) -> list[str]:
        if checkout not in self._listings:
            try:
                links = list(self._links_in_git(checkout))
            except TimeoutError:
                raise
            except OSError:  # Git refuses a folder that another user owns, as in a container.
                links = [name for name, is_link in self._walk(checkout, "") if is_link]
            self._listings[checkout] = list(map(nfc, links))
        return self._listings[checkout]

    def _links_in_git(self, checkout: str) -> Iterator[str]:
        asked = ("ls-files", "-z", "-t", "--stage", "--others", "--exclude-standard")
        for line in self._git(checkout, *asked).split("\0"):
            if line.startswith("? "):
                if os.path.islink(f"{checkout}/{line[2:]}"):
                    yield line[2:]
            elif line.startswith(_LINK, 2):
                yield line.partition("\t")[2]

    def _git(self, checkout: str, *arguments: str) -> str:
        return os.fsdecode(git(checkout, *arguments, timeout=self._deadline.remaining()))

    def _look_up(self, checkout: str, name: str) -> tuple[Kind, str]:
        found = super()._look_up(checkout, name)
        if found[0] != "absent" or checkout != self._repository.top:
            return found
        if name not in self._sparse_index:
            return found
        mode, _ = self._sparse_index[name]
        kind: Kind = "link" if mode == _LINK else "folder" if mode in ("", _SUBMODULE) else "file"
        return kind, f"{checkout}/{name}"

    def _link_text(self, path: str) -> str:
        if os.path.islink(path):
            return super()._link_text(path)
        top = self._repository.top
        return self._git(top, "cat-file", "blob", self._sparse_index[path[len(top) + 1 :]][1])

    @cached_property
    def _sparse_index(self) -> dict[str, tuple[str, str]]:
        """Map each name that a sparse checkout omits to its mode and object, if it has them."""
        common = self._repository.common_dir
        lists = ("info/sparse-checkout", "worktrees/*/info/sparse-checkout")
        if not any(glob.glob(pattern, root_dir=common) for pattern in lists):
            return {}
        index: dict[str, tuple[str, str]] = {}
        for line in self._git(self._repository.top, "ls-files", "-z", "-t", "--stage").split("\0"):
            if line.startswith("S "):
                facts, _, name = nfc(line).partition("\t")
                _, mode, object_id, _ = facts.split()
                index[name] = (mode, object_id)
                while (name := posixpath.dirname(name)) and name not in index:
                    index[name] = ("", "")
        return index
