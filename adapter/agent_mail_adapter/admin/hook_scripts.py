"""The shell scripts that the guard installs."""

import shlex
import sys

from agent_mail_adapter.project.guard_scripts import LEFTHOOK_LINE, MARK, sealed
from agent_mail_adapter.project.guard_state import BACKSTOPS, FORWARDING_FOLDER, SETTING, WATCHER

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
home={home}

run_guard() {{
    # -P keeps the repository's own files from being imported.
    if [ -x "$python" ]; then
        AMA_HOME=${{AMA_HOME:-$home}} "$python" -P -m agent_mail_adapter guard "$@" --hook
    elif command -v ama >/dev/null 2>&1; then
        AMA_HOME=${{AMA_HOME:-$home}} ama guard "$@" --hook
    else
        echo "ama guard: $python is gone and ama is not on PATH; install the guard again." >&2
        [ "$AGENT_MAIL_BYPASS" = 1 ] || [ "$AGENT_MAIL_GUARD_MODE" = warn ]
    fi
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
    """Runs the hook of that name in `next_folder`, a shell word, and then the guard."""
    functions = _FUNCTIONS.format(python=shlex.quote(sys.executable), home=shlex.quote(home))
    return sealed(_head(hook, next_folder) + _RECLAIM + functions + _BODIES[hook])


def forwarding(hook: str, next_folder: str) -> str:
    watch = f"{_RECLAIM}reclaim\n" if hook == WATCHER else ""
    return sealed(_head(hook, next_folder) + watch + _FORWARD)
