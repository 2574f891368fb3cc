"""A user's file as set-up changes it: read whole, and replaced whole or not at all."""

import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from agent_mail_adapter.coding_clients import settings_files
from agent_mail_adapter.coding_clients.settings_files import Unusable
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.state.repository import Repository, git


class Overtaken(Exception):
    """Someone else changed the file with this path since it was read."""


class UserFile:
    def __init__(self, path: str) -> None:
        self.path = path
        self.target = Path(os.path.realpath(path))
        """A link to a dotfile stays a link."""
        self.before = self.text = settings_files.text_of(path)
        """None for no file."""

    def missing_folders(self) -> list[str]:
        return [str(folder) for folder in self.target.parents if not folder.exists()]

    def require_writable(self) -> None:
        folder = next(filter(Path.exists, self.target.parents))
        is_locked = self.before is not None and not os.access(self.target, os.W_OK)
        if is_locked or not os.access(folder, os.W_OK):
            raise Unusable("is read-only")

    def require_untracked(self, deadline: Deadline) -> None:
        repository = Repository(str(self.target.parent))
        if repository.common_dir is None:
            return
        query = ("--literal-pathspecs", "ls-files", "--", str(self.target))
        try:
            is_tracked = git(repository.top, *query, timeout=deadline.remaining())
        except OSError as error:
            raise Unusable(f"may be tracked in {repository.top} ({error})") from None
        if is_tracked:
            raise Unusable(f"is tracked in {repository.top}, and must not get this machine's paths")

    def _require_text(self, expected: str | None) -> None:
        with suppress(Unusable):
            if settings_files.text_of(self.path) == expected:
                return
        raise Overtaken(self.path)

    def save(self, expected: str | None) -> None:
        """Only if the file still has the `expected` text, which is compared at the last moment."""
        if self.text is None:
            self._require_text(expected)
            self.target.unlink(missing_ok=True)
            return
        self.target.parent.mkdir(parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(".ama-new", ".", self.target.parent)
        try:
            with open(descriptor, "wb") as file:
                file.write(self.text.encode())
                file.flush()
                os.fsync(descriptor)
            self._require_text(expected)
            if expected is not None:
                status = self.target.stat()
                with suppress(AttributeError, PermissionError):
                    os.chown(draft, status.st_uid, status.st_gid)
                os.chmod(draft, stat.S_IMODE(status.st_mode))
            os.replace(draft, self.target)
        finally:
            Path(draft).unlink(missing_ok=True)
