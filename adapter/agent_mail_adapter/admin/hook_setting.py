"""Pointing git at the forwarding folder, while the user's `core.hooksPath` stays theirs.

The guard's value is in files that the repository's configuration includes last. So it outranks what
husky or the user sets later, and it applies only where it is true: a moved repository falls back
to a relative path, or else to the user's own hooks.
"""

import json
import os
import re
from pathlib import Path

from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import refused
from agent_mail_adapter.project import guard_state
from agent_mail_adapter.storage.repository import Repository, git

_ABSOLUTE, _RELATIVE, _VERSION_1 = "absolute.config", "relative.config", "forwarding.json"
FILES = (_ABSOLUTE, _RELATIVE, _VERSION_1)
"""In the forwarding folder."""


class Setting:
    def __init__(self, checkout: Repository, forwarder: Path, deadline: Deadline) -> None:
        self._top, self._forwarder, self._deadline = checkout.top, forwarder, deadline

    def _config(self, *arguments: str) -> str:
        return os.fsdecode(git(self._top, "config", *arguments, timeout=self._deadline.remaining()))

    def _includes(self) -> list[tuple[str, str]]:
        ours = [f"{guard_state.FORWARDING_FOLDER}/{name}" for name in FILES]
        entries = (e.partition("\n") for e in self._config("--local", "--list", "-z").split("\0"))
        return [(key, value) for key, _, value in entries if value in ours]

    def replaced(self) -> str | None:
        """The repository's own value, if version 1 put the guard's in its place."""
        if not guard_state.has_fixed_setting(self._top):
            return None
        record = self._forwarder / _VERSION_1
        try:
            return str(json.loads(record.read_bytes())["local"])
        except (OSError, ValueError, KeyError, TypeError):
            summary = f"{record} is gone or damaged; set or unset {guard_state.SETTING} by hand."
            raise refused("damaged_state", summary) from None

    def is_on(self) -> bool:
        return bool(self._includes()) or self.replaced() is not None

    def switch_off(self) -> None:
        if (before := self.replaced()) is not None:
            change = (guard_state.SETTING, before) if before else ("--unset", guard_state.SETTING)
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
        self._config("--file", str(self._forwarder / name), guard_state.SETTING, folder)
        for pattern in git_folders:
            key = f"includeIf.gitdir:{pattern}.path"
            self._config("--local", "--add", key, f"{self._forwarder.name}/{name}")
