"""The files that a plain `git commit` would take, for a client whose shell runs no git hooks."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

from agent_mail_adapter.hooks.firing import DEFAULT_SECONDS
from agent_mail_adapter.hooks.shell_programs import UNKNOWN, Arguments, GitCall
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.project.git_changes import Changes
from agent_mail_adapter.project.guard_state import guarded_hooks, is_bypassed, only_warns
from agent_mail_adapter.state import setups
from agent_mail_adapter.state.repository import Repository, git
from agent_mail_adapter.state.setups import Setup

_VALUED = "m F C c t message file reuse-message reedit-message template author date fixup squash"


def committed(calls: Sequence[GitCall], chosen: Sequence[Setup]) -> Iterator[str]:
    """Absolute paths, where the git guard would have checked them."""
    for index, commit in enumerate(calls):
        given = Arguments(commit.words, f"{_VALUED} cleanup trailer", "Su")
        if commit.action != "commit" or given.has("n no-verify dry-run"):
            continue
        if not (found := setups.around(chosen, commit.folder)) or is_bypassed() or only_warns():
            continue
        top = Repository(commit.folder).top
        with suppress(OSError):  # What cannot be judged passes.
            if "pre-commit" in guarded_hooks(found[1]):
                earlier = [call for call in calls[:index] if Repository(call.folder).top == top]
                names = _taken(top, commit.folder, given, earlier)
                yield from (os.path.join(top, name) for name in sorted(names))


def _taken(top: str, folder: str, given: Arguments, earlier: Sequence[GitCall]) -> set[str]:
    named = _listed(folder, given.operands, "--cached")
    staged = Changes(top, Deadline(DEFAULT_SECONDS)).staged()
    for call in earlier:
        added = Arguments(call.words)
        if call.action in ("reset", "restore", "stash"):
            staged = set()
        elif call.action == "add" and not added.has("n dry-run"):
            paths = added.operands or ([":/"] if added.has("A all u update") else [])
            new = () if added.has("u update") else ("--others", "--exclude-standard")
            staged |= _listed(call.folder, paths, "--modified", *new)
    if given.operands and not given.has("i include"):
        staged &= named
    return staged | _listed(folder, [":/"] if given.has("a all") else given.operands, "--modified")


def _listed(folder: str, paths: Sequence[str], *kinds: str) -> set[str]:
    if not (known := [path for path in paths if UNKNOWN not in path]):
        return set()
    asked = ("ls-files", "-z", "--full-name", *kinds, "--", *known)
    return set(os.fsdecode(git(folder, *asked, timeout=DEFAULT_SECONDS)).split("\0")) - {""}
