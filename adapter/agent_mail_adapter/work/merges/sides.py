"""The sides that may one day be merged: checkouts, the branches of agents that left, and main."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.project.git_reader import Git
from agent_mail_adapter.project.history import tenures
from agent_mail_adapter.state.repository import Repository, file_text
from agent_mail_adapter.work import lines, records, saved
from agent_mail_adapter.work.agents import NOBODY, Agents
from agent_mail_adapter.work.disk import File, is_merging
from agent_mail_adapter.work.merges.hunks import Span

_LOCAL, _ORIGIN = "refs/heads/", "refs/remotes/origin/"
_USUAL_MAIN = ("main", "master", "trunk")


class Side(NamedTuple):
    common_dir: str
    worktree: str | None
    """None for a branch that is not checked out."""
    branch: str | None
    head: str
    is_merging: bool = False
    """It is in the middle of a merge or a rebase, so only its commits count."""

    @property
    def disk(self) -> str | None:
        """Where its uncommitted changes are, if they count."""
        return None if self.is_merging else self.worktree


class _Branch(NamedTuple):
    head: str
    committed: int
    target: str
    """Of a symbolic one."""


def _being_rebased(repository: Repository) -> tuple[str | None, str] | None:
    """Find the branch and the commit from which a stopped rebase began. HEAD has only a part."""
    for kind in ("rebase-merge", "rebase-apply"):
        with suppress(OSError):
            folder = f"{repository.git_dir}/{kind}"
            name, head = file_text(f"{folder}/head-name"), file_text(f"{folder}/orig-head")
            return name.removeprefix(_LOCAL) if name.startswith(_LOCAL) else None, head
    return None


class Sides:
    """Those of the caller's repository, and of this host's other clones of it on the ledger."""

    def __init__(self, local: LocalContext) -> None:
        self._local, self._agents = local, Agents(local)
        self.repositories = [local.repository, *local.paths.clones()]
        self.unreadable: dict[str, str] = {}
        """Git's words for each other clone or worktree that the lists below had to leave out."""
        self.gone: list[str] = []
        """The worktrees that they left out because their folders are gone."""

    def _git(self, top: str, *arguments: str) -> str:
        try:
            return Git(top, self._local.call.deadline).text(*arguments)
        except OSError as error:
            if top == self._local.repository.top or isinstance(error, TimeoutError):
                raise
            self.unreadable[top] = str(error)
            return ""

    @cached_property
    def _tenures(self) -> list[tenures.Tenure]:
        own = {each.common_dir for each in self.repositories}
        return [tenure for tenure in tenures.load(self._local) if tenure.worktree.common_dir in own]

    def may_be_several(self, branch: str | None) -> bool:
        """Tell, without git, whether there can be any side but the caller's, on this branch."""
        if len(self.repositories) > 1 or len(self._local.repository.worktrees()) > 1:
            return True
        return any(name != branch for tenure in self._tenures for name in tenure.branches())

    def _branches(self, repository: Repository) -> dict[str, _Branch]:
        shown = "--format=%(refname) %(objectname) %(committerdate:unix) %(symref)"
        listed = self._git(repository.top, "for-each-ref", shown, _LOCAL, _ORIGIN).splitlines()
        rows = (line.split(" ") for line in listed)
        return {name: _Branch(head, int(at or 0), target) for name, head, at, target in rows}

    @cached_property
    def _all_branches(self) -> list[dict[str, _Branch]]:
        return [self._branches(each) for each in self.repositories]

    @cached_property
    def checkouts(self) -> list[Side]:
        """List the checkouts that have a commit, each repository's main one first."""
        return [side for each in self.repositories for side in self._checkouts(each)]

    def _checkouts(self, repository: Repository) -> Iterator[Side]:
        listed = self._git(repository.top, "worktree", "list", "--porcelain", "-z")
        for number, entry in enumerate(listed.split("\0\0")[:-1]):
            facts = dict(line.partition(" ")[::2] for line in entry.split("\0"))
            # For a submodule, or with a separate git folder, git names that folder.
            is_own = not number and repository.git_dir == repository.common_dir
            there = repository if is_own else Repository(facts["worktree"])
            is_there = is_own or there.top == there.path
            if facts.get("HEAD", "").strip("0") and is_there and there.common_dir:
                branch = facts.get("branch", "").removeprefix(_LOCAL) or None
                branch, head = _being_rebased(there) or (branch, facts["HEAD"])
                yield Side(there.common_dir, there.top, branch, head, is_merging(there))
            elif not os.path.lexists(there.path):
                self.gone.append(there.path)
            elif "bare" not in facts:
                self.unreadable[there.path] = "it shows no commit"

    @cached_property
    def left_branches(self) -> list[Side]:
        """List the branches on which agents have worked, and that are not checked out."""
        taken = {(side.common_dir, side.branch) for side in self.checkouts}
        worked_on = {(s.worktree.common_dir, name) for s in self._tenures for name in s.branches()}
        return [
            Side(each.common_dir or "", None, name, branches[_LOCAL + name].head)
            for each, branches in zip(self.repositories, self._all_branches, strict=True)
            for common_dir, name in sorted(worked_on - taken)
            if common_dir == each.common_dir and _LOCAL + name in branches
            if not (self.main and name == self.main.branch)
        ]

    @cached_property
    def main(self) -> Side | None:
        """Find the main branch: the local one, or origin's if that has a later commit."""
        branches, common_dir = self._all_branches[0], self._local.repository.common_dir or ""
        default = branches.get(f"{_ORIGIN}HEAD")
        names = [default.target.removeprefix(_ORIGIN)] if default else []
        names += [*_USUAL_MAIN, *(side.branch or "" for side in self.checkouts[:1])]
        for name in names:
            if found := [ref for ref in (_LOCAL + name, _ORIGIN + name) if ref in branches]:
                ref = max(found, key=lambda each: branches[each].committed)
                return Side(common_dir, None, ref.split("/", 2)[2], branches[ref].head)
        return None

    def _wrote(self, work: records.Work, spans: Iterable[Span]) -> bool:
        before, after = (
            saved.content(self._local, e or "") or b"" for e in (work.before, work.digest)
        )
        own = lines.added(before, after).difference(work.not_own)
        return any(own & lines.added(b"", span.text) for span in spans)

    def author(
        self, side: Side, path: str, spans: Sequence[Span] = ()
    ) -> tuple[str | None, str | None]:
        """Find the session and the name of the agent that wrote these lines, or else the file."""
        file = File(side.worktree or "", path)
        found = records.work_on(self._local, file) if side.worktree else []
        if authors := [each for each in found if each.session != NOBODY]:
            if len(authors) > 1:
                authors = [each for each in authors if self._wrote(each, spans)] or authors
            latest = max(authors, key=lambda each: (not each.is_doubtful, each.claimed))
            key = self._agents.owner(latest.session)
            return key, self._agents.name(key)
        there = [
            tenure
            for tenure in self._tenures
            if tenure.worktree.common_dir == side.common_dir
            if side.branch in tenure.branches()
            or (not side.branch and tenure.worktree.top == side.worktree)
        ]
        on_ledger = self._local.paths.on_ledger(path)
        named = [tenure for tenure in there if on_ledger in tenure.patterns]
        named += [tenure for tenure in there if tenure.near(tenures.near_to([on_ledger]))]
        if not (side.worktree and os.path.lexists(file.absolute)):  # It may have another name.
            named += there
        if not (tenure := next(iter(named), None)):
            return None, None
        session = self._agents.named(tenure.agent)
        return session and self._agents.owner(session), tenure.agent
