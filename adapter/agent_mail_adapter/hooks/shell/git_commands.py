"""Predicts which uncommitted changes a shell command would discard, stash or commit."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import NamedTuple

from agent_mail_adapter.hooks.firing import DEFAULT_SECONDS
from agent_mail_adapter.hooks.plan import GitAction, Taken
from agent_mail_adapter.hooks.shell.checkout import Dirty, PredictedCheckout
from agent_mail_adapter.hooks.shell.programs import UNKNOWN, Arguments, Disk, GitCall, Removal
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.project.installed_guard import weakened_by
from agent_mail_adapter.state import setups
from agent_mail_adapter.state.repository import Repository
from agent_mail_adapter.state.setups import Setup


class Forecast:
    """What the steps of one command have done so far."""

    def __init__(self, disk: Disk, chosen: Sequence[Setup]) -> None:
        self.disk, self._chosen = disk, chosen
        self.taken: list[Taken] = []
        self.written: list[str] = []
        """The files that git replaces or removes because a pathspec names them."""
        self.stashes: dict[str, list[str | Dirty]] = {}
        """Each repository's, newest first: a commit, or what this command has stashed."""
        self.is_at_start = True
        """No step has run that may make a name valid which git would refuse now."""
        self._checkouts: dict[str, PredictedCheckout] = {}
        self.deadline = Deadline(DEFAULT_SECONDS / 2)
        uses_git = any(isinstance(e, GitCall) and e.action in _ACTIONS for e in disk.steps)
        self._only = [e.path for e in disk.steps if isinstance(e, Removal) and not uses_git]
        """A plain `rm` need not wait for the status of a whole large checkout."""

    def checkout(self, folder: str) -> PredictedCheckout | None:
        """Find the checkout that holds the folder, if it or one around it was set up."""
        if not setups.around(self._chosen, folder):
            return None
        repository = Repository(folder)
        new = PredictedCheckout(repository, self.deadline, self._only)
        return self._checkouts.setdefault(repository.top, new)

    def follow(self) -> None:
        for step in self.disk.steps:
            with suppress(OSError, ValueError):  # What cannot be judged takes nothing.
                if isinstance(step, Removal):
                    self.remove(step.path)
                else:
                    self._call(step)

    def _call(self, call: GitCall) -> None:
        try:
            if (action := _ACTIONS.get(call.action)) and os.path.isdir(call.folder):
                given = Arguments(call.words, action.valued, action.attached)
                if not given.has(action.unjudged) and (checkout := self.checkout(call.folder)):
                    action.follow(_GitStep(self, checkout, call, given))
        finally:
            self.is_at_start &= call.action in ("status", "diff", "log", "show", "rev-parse")

    def take(self, checkout: PredictedCheckout, names: Iterable[str], how: GitAction) -> None:
        self.taken += [Taken(checkout.path(name), how) for name in sorted(names)]

    def discard(self, checkout: PredictedCheckout, names: set[str]) -> None:
        self.take(checkout, names & checkout.dirty.files, "discard")
        checkout.dirty.forget(names)

    def remove(self, path: str) -> None:
        """Discard a file, or all below a folder, which may hold whole worktrees."""
        folders, below = [os.path.dirname(path)], path.rstrip(os.sep) + os.sep
        if is_tree := os.path.isdir(path) and not os.path.islink(path):
            tops = (top for each in self._chosen for top in Repository(each.repository).worktrees())
            folders += [top for top in tops if (top + os.sep).startswith(below)]
        for checkout in filter(None, map(self.checkout, folders)):
            names = {checkout.name(path)}
            if is_tree:
                names = {n for n in checkout.dirty.files if checkout.path(n).startswith(below)}
            self.discard(checkout, checkout.on_disk(names))


class _GitStep:
    """One call of git. Where git would refuse it, a method returns early or raises `OSError`."""

    def __init__(
        self, forecast: Forecast, checkout: PredictedCheckout, call: GitCall, given: Arguments
    ) -> None:
        self.forecast, self.here, self.call, self.given = forecast, checkout, call, given

    @property
    def dirty(self) -> Dirty:
        return self.here.dirty

    def _pathspecs(self, words: Sequence[str]) -> list[str]:
        known = [word for word in words if UNKNOWN not in word]
        if words and not known:
            raise OSError("only running the command would tell the paths")
        return known

    def _matching(self, words: Sequence[str]) -> set[str]:
        return self.here.matching(self.call.folder, self._pathspecs(words))

    def _require_known(self, words: Sequence[str], revision: str | None = None) -> None:
        """Fail as git does if one of the pathspecs matches no file that it knows."""
        if words and self.forecast.is_at_start:
            tree = [f"--with-tree={revision}"] if revision else []
            asked = ("--error-unmatch", *tree, "--", *self._pathspecs(words))
            self.here.listed(self.call.folder, *asked)

    def _found(self, name: str) -> str | None:
        """Resolve a revision, or the remote branch that a checkout would take the name for."""
        if UNKNOWN in name:
            return None
        if found := self.here.object_named("@{-1}" if name == "-" else name):
            return found
        if self.call.action not in ("checkout", "switch") or re.search(r"[*?\[]", name):
            return None
        remote = self.here.git.text(
            "for-each-ref", "--format=%(objectname)", f"refs/remotes/*/{name}"
        )
        return next(iter(remote.split()), None)

    def _revision(self, name: str) -> str:
        """Resolve a revision. HEAD stands in for one that only running the command would tell."""
        found = self._found(name)
        if not found and UNKNOWN not in name and self.forecast.is_at_start:
            raise OSError("no such revision")
        return found or "HEAD"

    def _revision_and_paths(self) -> tuple[str | None, list[str]]:
        """Split the operands. `git checkout docs` means a branch, even beside a folder `docs`."""
        words, count = self.given.operands, self.given.before_dashes
        if count is None:
            count = 1 if words and self._found(words[0]) else 0
        return self._revision(words[0]) if count else None, words[count:]

    def _setting(self, *names: str) -> bool | None:
        """Read the first of these settings that is set, counting the call's own `-c`."""
        own = [word for each in self.call.settings if UNKNOWN not in each for word in ("-c", each)]
        for name in names:
            with suppress(OSError):
                value = self.here.git.text(*own, "config", "--type=bool-or-str", name)
                return value.strip() != "false"
        return None

    def _reset_hard(self, revision: str) -> None:
        self.forecast.discard(self.here, self.dirty.tracked | self.here.differing(revision))

    def _reset_merge(self, revision: str) -> None:
        """Discard what is staged or unmerged, unless that would overwrite any other change."""
        replaced = self.dirty.staged | self.dirty.unmerged | self.here.differing(revision)
        kept = (self.dirty.unstaged - self.dirty.unmerged) | self.dirty.untracked
        if not self.here.on_disk(replaced & kept):
            self.forecast.discard(self.here, replaced)

    def reset(self) -> None:
        if self.given.has("hard merge"):
            if len(self.given.operands) <= (0 if self.given.before_dashes == 0 else 1):
                revision = self._revision(next(iter(self.given.operands), "HEAD"))
                (self._reset_hard if self.given.has("hard") else self._reset_merge)(revision)
        elif not self.given.has("soft"):
            self.here.unstage(self._matching(self._revision_and_paths()[1]))

    def switch(self) -> None:
        given = self.given
        if not given.has("f force discard-changes"):
            return
        if (new := given.value("b c create")) and self.here.object_named(f"refs/heads/{new}"):
            return
        # Without a place to go to, only `checkout` touches the files.
        if not (given.operands or given.has("orphan") or self.call.action == "checkout"):
            return
        revision = self._revision(next(iter(given.operands), "HEAD"))
        if given.has("f force") or not self.dirty.untracked & self.here.differing(revision):
            self._reset_hard(revision)

    def checkout(self) -> None:
        given = self.given
        is_lone = len(given.operands) == 1 and given.before_dashes is None
        # A lone word that is no file may be a branch that the command has yet to make or fetch.
        is_branch = is_lone and given.has("f force") and not self._is_tracked(given.operands[0])
        if is_branch or given.has("b B t d orphan track detach"):
            self.switch()
            return
        source, paths = self._revision_and_paths()
        if paths:
            self._restore(source, paths, removes=given.has("no-overlay"))
        else:
            self.switch()

    def _is_tracked(self, word: str) -> bool:
        return UNKNOWN not in word and bool(self.here.listed(self.call.folder, "--", word))

    def restore(self) -> None:
        given, source = self.given, self.given.value("s source")
        if not given.operands:
            return
        if given.has("S staged") and not given.has("W worktree"):
            self.here.unstage(self._matching(given.operands))
        else:
            source = source or ("HEAD" if given.has("S staged") else None)
            revision = self._revision(source) if source else None
            self._restore(revision, given.operands, removes=not given.has("overlay"))

    def _restore(self, source: str | None, paths: list[str], *, removes: bool) -> None:
        """Replace files from a revision or the index. With `removes`, those that it lacks go."""
        self._require_known(paths, source)
        names = self._matching(paths) & (self.dirty.tracked if source else self.dirty.unstaged)
        if source:
            where = ("--", *self._pathspecs(paths))
            names |= self.here.differing(source, self.call.folder, *where)
            if not removes:
                names -= self.here.differing(source, self.call.folder, "--diff-filter=A", *where)
        elif names & self.dirty.unmerged and not self.given.has("ours theirs m merge conflict"):
            return
        staged = set() if source else names & self.dirty.staged
        self.forecast.written += map(self.here.path, sorted(names))
        self.forecast.discard(self.here, names)
        self.here.stage(staged)

    def clean(self) -> None:
        given, folder = self.given, self.call.folder
        if given.has("n X i"):
            return
        if not given.has("f force") and self._setting("clean.requireForce") is not False:
            return
        names = self._matching(given.operands or ["."]) & self.dirty.untracked
        if spared := [f"--exclude={pattern}" for pattern in given.values("e exclude")]:
            names -= self.here.listed(folder, "--others", "--ignored", *spared, "--", ":/")
        if not (given.has("d") or given.operands):
            new = self.here.listed(folder, "--others", "--exclude-standard", "--directory")
            inner = tuple(name for name in new if name.endswith("/"))
            names = {name for name in names if not name.startswith(inner)}
        elif len(given.values("f force")) > 1:  # That removes whole worktrees too.
            ignoring = [] if given.has("x") else ["--exclude-standard"]
            asked = ("--others", *ignoring, *spared, "--", *self._pathspecs(given.operands))
            for name in self.here.listed(folder, *asked):
                if name.endswith("/"):
                    self.forecast.remove(self.here.path(name))
        self.forecast.discard(self.here, names)

    def stash(self) -> None:
        words, stashes = self.given.operands, self.forecast.stashes
        if (identity := self.here.repository.identity) not in stashes:
            stashes[identity] = [*self.here.git.stashes()]
        stack = stashes[identity]
        is_named = bool(words) and not self.call.words[0].startswith("-")
        action, words = (words[0], words[1:]) if is_named else ("push", words)
        if action in ("push", "save"):
            self._push(stack, words if action == "push" else [])
        elif action == "clear":
            while stack:
                self._unstash(stack.pop())
        elif action in ("pop", "apply", "drop", "branch"):
            name = next(iter(words[1:] if action == "branch" else words), "0")
            number = re.fullmatch(r"(?:refs/)?stash@\{(\d+)\}|(\d{1,6})|stash", name)
            if not number:
                self._unstash(self.here.object_named(name) or Dirty(set(), set(), set(), set()))
            elif (at := int(number[1] or number[2] or 0)) < len(stack):
                self._unstash(stack[at] if action == "apply" else stack.pop(at))

    def _push(self, stack: list[str | Dirty], paths: list[str]) -> None:
        given, dirty = self.given, self.dirty
        if dirty.unmerged:
            return
        names = self._matching(paths)
        if not given.has("u include-untracked a all"):
            self._require_known(paths)
            names &= dirty.staged if given.has("S staged") else dirty.tracked
        # A file that the command itself writes is enough for git to make a stash.
        if names or self.forecast.disk.edits:
            stack.insert(0, stashed := deepcopy(dirty))
            stashed.forget(dirty.files - names)
        staged = names & dirty.staged if given.has("k keep-index") else set()
        self.forecast.take(self.here, names - (staged - dirty.unstaged), "stash")
        dirty.forget(names)
        self.here.stage(staged)

    def _unstash(self, stash: str | Dirty) -> None:
        if isinstance(stash, str):
            for name, digest in sorted(self.here.stashed(stash).items()):
                self.forecast.taken.append(Taken(self.here.path(name), "unstash", digest, stash))
        elif self.call.words[0] not in ("drop", "clear"):
            self.dirty.untracked.update(stash.untracked)
            self.dirty.unstaged.update(stash.unstaged)
            self.dirty.staged.update(stash.staged)
            if not self.given.has("index"):  # Only a new file is staged again.
                changed = stash.staged - self.here.differing("HEAD", "", "--diff-filter=A")
                self.dirty.staged.difference_update(changed)
                self.dirty.unstaged.update(changed)

    def integrate(self) -> None:
        """Follow an action that brings in commits: it may go on, give up, or stash changes."""
        given, action = self.given, self.call.action
        if given.has("abort skip continue"):
            if not self.here.has_marker(*_IN_PROGRESS.get(action, ())):
                return
            if given.has("continue"):
                self._commit(set() if self.dirty.unmerged else self.dirty.staged)
            elif action == "rebase":
                self._reset_hard("HEAD")
            else:
                self._reset_merge("HEAD")
        elif action in ("pull", "rebase", "merge") and self._autostashes():
            self.forecast.take(self.here, self.dirty.tracked, "stash")

    def _autostashes(self) -> bool:
        given, action = self.given, self.call.action
        if given.has("no-autostash quit edit-todo show-current-patch"):
            return False
        if self.here.has_marker("MERGE_HEAD", *_IN_PROGRESS["rebase"]):
            return False
        if given.has("autostash"):
            return True
        if action != "pull":
            return bool(self._setting(f"{action}.autoStash"))
        if given.has("r rebase no-rebase"):
            rebases = given.value("r rebase") not in (None, "false")
        else:
            branch = self.here.git.text("branch", "--show-current").strip()
            rebases = bool(self._setting(f"branch.{branch}.rebase", "pull.rebase"))
        return bool(
            self._setting("pull.autoStash", f"{'rebase' if rebases else 'merge'}.autoStash")
        )

    def worktree(self) -> None:
        if len(words := self.given.operands) != 2 or words[0] != "remove" or UNKNOWN in words[1]:
            return
        repository = self.here.repository
        linked = [top for top in repository.worktrees() if top != repository.identity]
        # Git first takes the word for the end of one worktree's path.
        tops = [top for top in linked if top.endswith(os.sep + words[1])]
        top = (
            tops[0]
            if len(tops) == 1
            else os.path.realpath(os.path.join(self.call.folder, words[1]))
        )
        if top in linked:
            self.forecast.disk.folders[top] = None
            is_locked = os.path.exists(f"{Repository(top).git_dir}/locked")
            if len(self.given.values("f force")) > is_locked:
                self.forecast.remove(top)

    def add(self) -> None:
        given = self.given
        if given.has("n i e edit refresh") or not (given.operands or given.has("A all u update")):
            return
        names = self._matching(given.operands)
        if given.has("N intent-to-add"):
            self.dirty.unstaged.update(names & self.dirty.untracked)
            self.dirty.untracked.difference_update(names)
        else:
            self.here.stage(names & self.dirty.tracked if given.has("u update") else names)

    def remove(self) -> None:
        given, folder = self.given, self.call.folder
        if given.has("n") or not (paths := self._pathspecs(given.operands)):
            return
        if not given.has("r") and any(os.path.isdir(os.path.join(folder, p)) for p in paths):
            return
        if not given.has("ignore-unmatch"):
            self._require_known(paths)
        changed = self._matching(paths) & self.dirty.tracked
        lost = self.here.on_disk(changed)
        if given.has("cached"):
            self.here.stage(changed)
        elif given.has("f force") or not lost - self.dirty.unmerged:
            names = self.here.listed(folder, "--", *paths)
            self.forecast.written += map(self.here.path, sorted(names))
            self.forecast.discard(self.here, lost)
            self.here.stage(changed - lost)

    def commit(self) -> None:
        given, dirty = self.given, self.dirty
        if given.has("short porcelain long z null"):
            return
        whole = dirty.unstaged.copy() if given.has("a all") else set()
        if given.operands:
            self._require_known(given.operands, "HEAD" if self._found("HEAD") else None)
            whole = self._matching(given.operands) & dirty.tracked
        if dirty.unmerged - whole:
            return
        is_partial = (given.operands or given.has("o only")) and not given.has("i include")
        names = whole if is_partial else whole | dirty.staged
        self._commit(names)
        dirty.forget(whole)

    def _commit(self, names: set[str]) -> None:
        if not weakened_by():
            self.forecast.take(self.here, names - self.here.staged_by_merge(), "commit")
        self.dirty.staged.difference_update(set(names))


class _Action(NamedTuple):
    follow: Callable[[_GitStep], None]
    valued: str = ""
    attached: str = ""
    """Which options take a value, as `Arguments` wants them."""
    unjudged: str = "h help dry-run p patch interactive pathspec-from-file"


_IN_PROGRESS = {
    "am": ("rebase-apply/applying",),
    "cherry-pick": ("CHERRY_PICK_HEAD", "sequencer"),
    "merge": ("MERGE_HEAD",),
    "rebase": ("rebase-merge", "rebase-apply"),
    "revert": ("REVERT_HEAD", "sequencer"),
}
_COMMIT_VALUED = (
    "m F C c t message file reuse-message reedit-message template author date fixup squash "
    "cleanup trailer"
)
_ACTIONS = {
    "add": _Action(_GitStep.add),
    "checkout": _Action(_GitStep.checkout, "b B orphan conflict"),
    "clean": _Action(_GitStep.clean, "e exclude"),
    "commit": _Action(_GitStep.commit, _COMMIT_VALUED, "Su"),
    "reset": _Action(_GitStep.reset),
    "restore": _Action(_GitStep.restore, "s source conflict"),
    "rm": _Action(_GitStep.remove),
    "stage": _Action(_GitStep.add),
    "stash": _Action(_GitStep.stash, "m message"),
    "switch": _Action(_GitStep.switch, "c C create force-create orphan conflict"),
    "worktree": _Action(_GitStep.worktree),
    **dict.fromkeys(
        [*_IN_PROGRESS, "pull"],
        _Action(_GitStep.integrate, "m s X x message", "S", "h help dry-run"),
    ),
}
