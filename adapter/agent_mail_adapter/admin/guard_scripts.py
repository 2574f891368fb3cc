"""The shell scripts that the guard installs, and the git setting that leads to them.

The guard's value is in files that the repository's configuration includes last. So it outranks what
husky or the user sets later, and it applies only where it is true: a moved repository falls back
to a relative path, or else to the user's own hooks.
"""

import json
import os
import re
import shlex
import sys
from pathlib import Path

from agent_mail_adapter.coding_clients import launcher
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import refused
from agent_mail_adapter.project.installed_guard import (
    BACKSTOPS,
    FORWARDING_FOLDER,
    LEFTHOOK_LINE,
    MARK,
    SETTING,
    WATCHER,
    has_fixed_setting,
    sealed,
)
from agent_mail_adapter.state.repository import Repository, git

USERS_FOLDER = (
    f'"$(set=$(git config --type=path --get-all {SETTING} | grep -v /{FORWARDING_FOLDER}$ |\n'
    '    tail -n 1); printf %s "${set:-${0%/*}/../hooks}")"'
)
"""A shell word. It is read at each run, so a hook manager may go on setting it."""

# Renaming the old script first lets only one of several gits do this.
_RECLAIM = f"""\
# Lefthook renames a hook that it did not write. Its own goes where this script will run it.
reclaim() {{
    for old in "${{0%/*}}"/*.old; do
        place=${{old%.old}}
        kept=${{next%/*}}/${{place##*/}}
        grep -qsF {shlex.quote(MARK)} "$old" &&
            grep -qs '^{LEFTHOOK_LINE}' "$place" && mv "$old" "$old.$$" 2>/dev/null || continue
        mkdir -p "${{next%/*}}"
        [ ! -e "$kept" ] || grep -qs '^{LEFTHOOK_LINE}' "$kept" || mv "$kept" "$kept.$$"
        cp -p "$place" "$kept.$$.new" && mv -f "$kept.$$.new" "$kept"
        mv -f "$old.$$" "$place"
    done
}}

"""

_FUNCTIONS = """\
python={python}
program={program}
home={home}

run_guard() {{
    if [ -x "$python" ] && [ -x "$program" ]; then
        AMA_HOME=${{AMA_HOME:-$home}} "$python" {as_module} guard "$@" --hook
    elif command -v ama >/dev/null 2>&1; then
        PYTHONHOME= AMA_HOME=${{AMA_HOME:-$home}} ama guard "$@" --hook
    else
        (exit 127)
    fi
    set -- $?
    # These two mean that nothing could be started, which must not stop anyone's work.
    [ "$1" = 126 ] || [ "$1" = 127 ] || return "$1"
    printf '%s\\n' "ama guard: nothing was checked, because $program is gone or cannot start." \\
        'Install agent-mail-adapter, and run `ama-admin guard-install` or `guard-uninstall`.' \\
        "Or remove the guard by hand: {by_hand}." >&2
}}

run_next() {{
    [ -x "$next" ] || return 0
    # The pre-commit framework, installed again over this script, is already running.
    [ -n "$PRE_COMMIT_RUNNING_LEGACY" ] && grep -q hook-impl "$next" && return 0
    "$next" "$@"
    set -- $?
    reclaim
    return "$1"
}}

"""

# The other hook goes first, as it may stage more files. Each step exits on failure, as users
# append lines of their own.
_BODIES = {
    "pre-commit": """\
run_next "$@" || exit
run_guard commit </dev/null || exit
""",
    "pre-push": """\
refs=$(cat)
lines() { [ -z "$refs" ] || printf '%s\\n' "$refs"; }
lines | run_next "$@" || exit
lines | run_guard push --remote="$1" || exit
""",
}
_ABSOLUTE, _RELATIVE, _VERSION_1 = "absolute.config", "relative.config", "forwarding.json"
FILES = (_ABSOLUTE, _RELATIVE, _VERSION_1)
"""The guard's own files in the forwarding folder, beside the scripts."""


_BODIES |= dict.fromkeys(
    BACKSTOPS,
    """\
if [ -e "${0%/*}/pre-commit.old" ] && ! grep -qs run_guard "${0%/*}/pre-commit"; then
    reclaim
    run_guard commit </dev/null || exit
fi
run_next "$@" || exit
""",
)
_FORWARD = """\
[ ! -x "$next" ] || "$next" "$@" || exit
"""


def _head(hook: str, next_folder: str) -> str:
    return f"#!/bin/sh\n{MARK}\nnext={next_folder}/{shlex.quote(hook)}\n"


def guarding(hook: str, next_folder: str, home: str) -> str:
    """Write a script that runs the hook in `next_folder`, a shell word, and then the guard."""
    in_place = "delete $0, and move $next there if it exists"
    functions = _FUNCTIONS.format(
        python=shlex.quote(sys.executable),
        program=shlex.quote(launcher.own_program()[0]),
        as_module=shlex.join(launcher.AS_MODULE),
        home=shlex.quote(home),
        by_hand="delete the folder ${0%/*}" if next_folder == USERS_FOLDER else in_place,
    )
    return sealed(_head(hook, next_folder) + _RECLAIM + functions + _BODIES[hook])


def forwarding(hook: str, next_folder: str) -> str:
    """Write a script that only runs the hook in `next_folder`."""
    watch = f"{_RECLAIM}reclaim\n" if hook == WATCHER else ""
    return sealed(_head(hook, next_folder) + watch + _FORWARD)


class Setting:
    """Git's `core.hooksPath`, as the guard points it at the forwarding folder."""

    def __init__(self, checkout: Repository, forwarder: Path, deadline: Deadline) -> None:
        self._top, self._forwarder, self._deadline = checkout.top, forwarder, deadline

    def _config(self, *arguments: str) -> str:
        return os.fsdecode(git(self._top, "config", *arguments, timeout=self._deadline.remaining()))

    def _includes(self) -> list[tuple[str, str]]:
        ours = [f"{FORWARDING_FOLDER}/{name}" for name in FILES]
        entries = (e.partition("\n") for e in self._config("--local", "--list", "-z").split("\0"))
        return [(key, value) for key, _, value in entries if value in ours]

    def replaced(self) -> str | None:
        """Return the repository's own value, if release 0.1.0 put the guard's in its place."""
        if not has_fixed_setting(self._top):
            return None
        record = self._forwarder / _VERSION_1
        try:
            return str(json.loads(record.read_bytes())["local"])
        except (OSError, ValueError, KeyError, TypeError):
            summary = f"{record} is gone or damaged; set or unset {SETTING} by hand."
            raise refused("damaged_state", summary) from None

    def is_on(self) -> bool:
        return bool(self._includes()) or self.replaced() is not None

    def switch_off(self) -> None:
        if (before := self.replaced()) is not None:
            change = (SETTING, before) if before else ("--unset", SETTING)
            self._config("--local", *change)
        for key, value in dict.fromkeys(self._includes()):
            self._config("--local", "--fixed-value", "--unset-all", key, value)
        for name in FILES:
            (self._forwarder / name).unlink(missing_ok=True)

    def switch_on(self) -> None:
        self.switch_off()
        git_folder = self._forwarder.parent
        if git_folder.name == ".git":  # Only in the main worktree is that a folder.
            self._include(_RELATIVE, f".git/{self._forwarder.name}", ".git")
        here = re.sub(r"[][*?\\]", r"\\\g<0>", git_folder.as_posix())
        self._include(_ABSOLUTE, self._forwarder.as_posix(), here, f"{here}/")

    def _include(self, name: str, folder: str, *git_folders: str) -> None:
        self._config("--file", str(self._forwarder / name), SETTING, folder)
        for pattern in git_folders:
            key = f"includeIf.gitdir:{pattern}.path"
            self._config("--local", "--add", key, f"{self._forwarder.name}/{name}")
