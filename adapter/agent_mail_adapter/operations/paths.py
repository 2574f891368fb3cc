"""From the paths that a caller gives to those that the ledger compares."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from agent_mail_adapter.model.clock import Deadline
from agent_mail_adapter.model.outcome import invalid
from agent_mail_adapter.model.request import MAX_PATHS
from agent_mail_adapter.state.bindings import Binding
from agent_mail_adapter.state.repository import Repository

if TYPE_CHECKING:
    from agent_mail_adapter.patterns import Tree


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
        return Tree(root, ignore_case=ignore_case, mounts=mounts)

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
                patterns |= dict.fromkeys(normalise(pattern, roots=self.repository.worktrees))
            except PatternError as error:
                raise invalid(field, str(error)) from None
            if len(patterns) > MAX_PATHS:
                raise invalid(field, f"must be at most {MAX_PATHS} paths after expanding braces")
        return list(patterns)

    def link_targets(self, patterns: Sequence[str]) -> list[str]:
        """Where those that pass a symlink inside the repository lead. An edit lands there."""
        top, found = self.repository.top, []
        for pattern in patterns:
            real = os.path.realpath(os.path.join(top, pattern))
            if real != os.path.normpath(os.path.join(top, pattern)) and real.startswith(
                top + os.sep
            ):
                found.append(os.path.relpath(real, top).replace(os.sep, "/"))
        return self.normalised(found)

    def on_ledger(self, path: str) -> str:
        """A path of this repository as the ledger spells it."""
        return f"{self.binding.prefix}/{path}" if self.binding.prefix else path
