"""The environment of a process that stays for long. It has no secret that it can do without."""

import os
import re
from collections.abc import Collection
from contextlib import suppress

from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.state import bindings
from agent_mail_adapter.state.operator_keys import key_variables

_SETTINGS = re.compile(
    r"PATH|HOME|TMPDIR|TZ|LANG|LC_\w+|PYTHON\w+|LD_LIBRARY_PATH|XDG_\w+_HOME|SSL_CERT_(FILE|DIR)"
)


def needed_variables(home: str, others: Collection[str] = ()) -> dict[str, str]:
    """Pick the variables that it takes to reach this host's servers, and `others`."""
    tokens, keys = set[str | None](), set[str]()
    with suppress(Verdict, OSError):  # Each command reports a damaged file.
        keys = key_variables(home)
        tokens = {binding.token_env for binding in bindings.load(home)}
    names = {n for n in os.environ if n in tokens or n in others or _SETTINGS.fullmatch(n)}
    return {name: os.environ[name] for name in names - keys}
