"""The shell scripts that the guard installs."""

import shlex
import sys

from agent_mail_adapter.guard.state import MARK, sealed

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
_FORWARD = """\
[ ! -x "$next" ] || "$next" "$@" || exit
"""


def _head(hook: str, next_folder: str) -> str:
    return f"#!/bin/sh\n{MARK}\nnext={next_folder}/{shlex.quote(hook)}\n"


def guarding(hook: str, next_folder: str, home: str) -> str:
    """Runs the hook of that name in `next_folder`, a shell word, and then the guard."""
    functions = _FUNCTIONS.format(python=shlex.quote(sys.executable), home=shlex.quote(home))
    return sealed(_head(hook, next_folder) + functions + _BODIES[hook])


def forwarding(hook: str, next_folder: str) -> str:
    return sealed(_head(hook, next_folder) + _FORWARD)
