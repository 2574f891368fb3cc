"""Turns the paths that a caller gives into those that the ledger compares.

Patterns are `normalised`, and the names of files are taken literally. Both then get the binding's
prefix, and are compared in a `Tree`, which knows the links.
"""

import glob
import os
import posixpath
import re
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import invalid
from agent_mail_adapter.state.bindings import Binding
from agent_mail_adapter.state.repository import Repository

if TYPE_CHECKING:
    from agent_mail_adapter.patterns import Files, PatternSet, Tree


class Paths:
    """A repository's paths, as its ledger spells and compares them."""

    def __init__(
        self,
        repository: Repository,
        binding: Binding,
        bindings: Sequence[Binding],
        deadline: Deadline,
    ) -> None:
        self._repository, self._binding, self._deadline = repository, binding, deadline
        self.sharers = [other for other in bindings if other.mailbox == binding.mailbox]
        """The bindings that use this ledger, with this one."""
        self.asked: list[str] = []
        """The request's own patterns, as the ledger spells them."""
        self._tree: Tree | None = None

    def tree(self) -> "Tree":
        from agent_mail_adapter.patterns import Tree

        if self._tree is None:
            mounts = {other.prefix: other.checkout for other in self.sharers if other.prefix}
            root = self._repository.top
            if self._binding.prefix:
                mounts[self._binding.prefix], root = root, self._binding.project_key
            ignore_case = self._repository.ignores_case(self._deadline.remaining())
            self._tree = Tree(root, ignore_case=ignore_case, mounts=mounts, files=self._files)
        return self._tree

    def pattern_set(self, patterns: Iterable[str]) -> "PatternSet":
        from agent_mail_adapter.patterns import PatternSet

        return PatternSet(list(patterns), self.tree(), roots=self.roots)

    def _files(self, directory: str) -> "Files":
        clones = self.clones() if directory == self._repository.top else ()
        return _files_in(directory, self._deadline, clones)

    def clones(self) -> list[Repository]:
        """List the other repositories on this host that have the same place on the ledger."""
        return [
            Repository(other.checkout)
            for other in self.sharers
            if other != self._binding and other.prefix == self._binding.prefix
            if os.path.isdir(other.checkout)
        ]

    def roots(self) -> list[str]:
        """List the folders that an absolute pattern on the ledger may start with."""
        repositories = [] if self._binding.prefix else [self._repository, *self.clones()]
        tops = (top for repository in repositories for top in repository.worktrees())
        return [self._binding.project_key, *tops]

    def on_ledger(self, path: str) -> str:
        """Spell a path of this repository as the ledger does."""
        return f"{self._binding.prefix}/{path}" if self._binding.prefix else path

    def of_files(self, names: Sequence[str], removed: Collection[str] = ()) -> list[str]:
        """Spell files of this checkout, in whose names no character is special.

        A link that is `removed`, or already gone, stands for itself and not for its target.
        """
        from agent_mail_adapter.patterns import Entry, literal

        def is_there(name: str) -> bool:
            return name not in removed and os.path.lexists(f"{self._repository.top}/{name}")

        return [(literal if is_there(name) else Entry)(self.on_ledger(name)) for name in names]


def _files_in(directory: str, deadline: Deadline, clones: Sequence[Repository] = ()) -> "Files":
    from agent_mail_adapter.engine.git_files import files_in

    return files_in(directory, deadline, clones)


def normalised(
    repository: Repository, raw: Sequence[str], deadline: Deadline, most: int, field: str = "paths"
) -> list[str]:
    """Return the caller's patterns relative to its repository, or raise `invalid`."""
    from agent_mail_adapter.patterns import PatternError, normalise

    patterns: dict[str, None] = {}
    for pattern in raw:
        if re.match(r"[A-Za-z]{2,}://", pattern):
            raise invalid(field, "must be paths, not URLs")
        # Quoting a pattern also keeps the shell from expanding this.
        if pattern.startswith(("~/", f"~{os.sep}")):
            pattern = os.path.expanduser(pattern)
        try:
            forms = normalise(pattern, roots=repository.worktrees)
        except PatternError as error:
            raise invalid(field, str(error)) from None
        if not pattern.startswith(":/") and not os.path.isabs(pattern):
            for form in forms:
                _refuse_if_meant_from_here(repository, form, deadline, field)
        patterns |= dict.fromkeys(forms)
        if len(patterns) > most:
            raise invalid(field, f"must be at most {most} paths after expanding braces")
    return list(patterns)


def _refuse_if_meant_from_here(
    repository: Repository, pattern: str, deadline: Deadline, field: str
) -> None:
    """Refuse a path that exists only from the working directory, which never counts."""
    from agent_mail_adapter.patterns.escapes import unescaped
    from agent_mail_adapter.patterns.spelling import below_root, has_wildcard

    try:
        here = os.getcwd()
    except FileNotFoundError:
        return
    # What starts with a star covers the caller's folder too.
    if here == repository.top or pattern.startswith("*"):
        return
    name, parts = "", unescaped(pattern).rstrip("/").split("/")
    for part in parts:
        name = posixpath.join(name, part)
        if not _is_in(here, name):
            return
        in_project = _is_in(repository.top, name)
        if not in_project and _files_in(repository.top, deadline).kind(name) == "absent":
            break
        if has_wildcard(part):
            return
    else:
        return
    roots = dict.fromkeys(repository.worktrees(), "")
    meant = (below_root(f"{here}/{pattern}", roots) or pattern).rstrip("/")
    if meant != pattern.rstrip("/"):
        raise invalid(
            field,
            f"must start at the project's top, and {name} exists only in your folder {here}; "
            f"write {meant}, or :/{pattern} for a new path at the project's top",
        )


def _is_in(folder: str, name: str) -> bool:
    """Tell whether the name exists there. Stars and question marks match, and brackets do not."""
    return any(glob.iglob(name.replace("[", "[[]"), root_dir=folder, include_hidden=True))
