"""From the paths that a caller gives to those that the ledger compares.

Every command names paths through `ledger_paths` or `ledger_files`. The ledger then compares them
in `tree`, which knows the links.
"""

import glob
import os
import posixpath
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import invalid
from agent_mail_adapter.models.request import MAX_PATHS
from agent_mail_adapter.storage.bindings import Binding
from agent_mail_adapter.storage.repository import Repository

if TYPE_CHECKING:
    from agent_mail_adapter.patterns import Files, Tree


class Paths(ABC):
    """The part of a call that knows its repository's files."""

    deadline: Deadline

    @property
    @abstractmethod
    def repository(self) -> Repository: ...

    @property
    @abstractmethod
    def binding(self) -> Binding: ...

    @property
    @abstractmethod
    def bindings(self) -> list[Binding]: ...

    @cached_property
    def tree(self) -> "Tree":
        from agent_mail_adapter.patterns import Tree

        same_ledger = (b for b in self.bindings if b.mailbox == self.binding.mailbox)
        mounts = {b.prefix: b.checkout for b in same_ledger if b.prefix}
        root = self.repository.top
        if self.binding.prefix:
            mounts[self.binding.prefix], root = root, self.binding.project_key
        ignore_case = self.repository.ignores_case(self.deadline.remaining())
        return Tree(root, ignore_case=ignore_case, mounts=mounts, files=self._files_in)

    def _files_in(self, directory: str) -> "Files":
        from agent_mail_adapter.engine.checkouts import files_in

        return files_in(
            directory, self.deadline, self.clones if directory == self.repository.top else ()
        )

    @cached_property
    def clones(self) -> list[Repository]:
        """The other repositories on this host that have the same place on the ledger."""
        own = next((b for b in self.bindings if b.repository == self.repository.identity), None)
        return [
            Repository(other.checkout)
            for other in self.bindings
            if own and other != own and (other.mailbox, other.prefix) == (own.mailbox, own.prefix)
            if os.path.isdir(other.checkout)
        ]

    def ledger_paths(self, raw: Sequence[str]) -> list[str]:
        """The caller's patterns as the ledger spells them, or `invalid`."""
        return [self.on_ledger(pattern) for pattern in self.normalised(raw)]

    def ledger_files(self, names: Sequence[str], removed: Collection[str] = ()) -> list[str]:
        """Files of this checkout, in whose names no character is special.

        A link that is `removed`, or already gone, stands for itself and not for its target.
        """
        from agent_mail_adapter.patterns import Entry, literal

        def is_there(name: str) -> bool:
            return name not in removed and os.path.lexists(f"{self.repository.top}/{name}")

        return [(literal if is_there(name) else Entry)(self.on_ledger(name)) for name in names]

    def normalised(self, raw: Sequence[str], field: str = "paths") -> list[str]:
        """The caller's patterns relative to its repository, or `invalid`."""
        from agent_mail_adapter.patterns import PatternError, normalise

        patterns: dict[str, None] = {}
        for pattern in raw:
            if re.match(r"[A-Za-z]{2,}://", pattern):
                raise invalid(field, "must be paths, not URLs")
            # Quoting a pattern also keeps the shell from expanding this.
            if pattern.startswith(("~/", f"~{os.sep}")):
                pattern = os.path.expanduser(pattern)
            try:
                forms = normalise(pattern, roots=self.repository.worktrees)
            except PatternError as error:
                raise invalid(field, str(error)) from None
            if not pattern.startswith(":/") and not os.path.isabs(pattern):
                for form in forms:
                    self._refuse_if_meant_from_here(form, field)
            patterns |= dict.fromkeys(forms)
            if len(patterns) > MAX_PATHS:
                raise invalid(field, f"must be at most {MAX_PATHS} paths after expanding braces")
        return list(patterns)

    def _refuse_if_meant_from_here(self, pattern: str, field: str) -> None:
        """The working directory never decides what a path means, but it can show a mistake."""
        from agent_mail_adapter.patterns.escapes import unescaped
        from agent_mail_adapter.patterns.spelling import below_root, has_wildcard

        try:
            here = os.getcwd()
        except FileNotFoundError:
            return
        # What starts with a star covers the caller's folder too.
        if here == self.repository.top or pattern.startswith("*"):
            return
        name, parts = "", unescaped(pattern).rstrip("/").split("/")
        for part in parts:
            name = posixpath.join(name, part)
            if not _is_in(here, name):
                return
            in_project = _is_in(self.repository.top, name)
            if not in_project and self._files_in(self.repository.top).kind(name) == "absent":
                break
            if has_wildcard(part):
                return
        else:
            return
        roots = dict.fromkeys(self.repository.worktrees(), "")
        meant = (below_root(f"{here}/{pattern}", roots) or pattern).rstrip("/")
        if meant != pattern.rstrip("/"):
            raise invalid(
                field,
                f"must start at the project's top, and {name} exists only in your folder {here}; "
                f"write {meant}, or :/{pattern} for a new path at the project's top",
            )

    def on_ledger(self, path: str) -> str:
        """A path of this repository as the ledger spells it."""
        return f"{self.binding.prefix}/{path}" if self.binding.prefix else path


def _is_in(folder: str, name: str) -> bool:
    """Whether the name exists there. Stars and question marks match, and brackets do not."""
    return any(glob.iglob(name.replace("[", "[[]"), root_dir=folder, include_hidden=True))
