"""A user's file as set-up changes it: read whole, and replaced whole or not at all."""

import errno
import os
import stat
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

from agent_mail_adapter.coding_clients import settings_files
from agent_mail_adapter.coding_clients.settings_files import Unusable
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import degraded
from agent_mail_adapter.state.repository import Repository, git

_DRAFT = ".ama-new"
_OWN_FILES = "/proc/self/fd"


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

    def remove_drafts(self) -> None:
        """Delete what a killed set-up left beside the file."""
        for draft in self.target.parent.glob(f".*{_DRAFT}"):
            with suppress(OSError):
                draft.unlink()

    def save(self, expected: str | None) -> None:
        """Write the text if the file still has the `expected` one, as seen at the last moment."""
        try:
            if self.text is None:
                self._require_text(expected)
                self.target.unlink(missing_ok=True)
            elif not self._replace(self.text.encode(), expected):
                self._require_text(expected)
                self._overwrite(self.text.encode())
        except OSError as error:
            summary = (
                f"{self.path} cannot be written ({error.strerror}); mend that, and call again."
            )
            raise degraded("settings_left", summary) from None

    def _replace(self, content: bytes, expected: str | None) -> bool:
        """Put a new file in its place, unless it is a mount point or has a second hard link."""
        self.target.parent.mkdir(parents=True, exist_ok=True)
        draft = self.target.with_name(f".{os.urandom(4).hex()}{_DRAFT}")
        # The file may hold a key, so where it can, the draft gets a name only once it is whole.
        nameless = _nameless_file(self.target.parent)
        try:
            with open(nameless or draft, "xb", opener=partial(os.open, mode=0o600)) as file:
                file.write(content)
                file.flush()
                os.fsync(descriptor := file.fileno())
                self._require_text(expected)
                if expected is not None:
                    status = self.target.stat()
                    if status.st_nlink > 1:
                        return False
                    with suppress(AttributeError, PermissionError):
                        os.fchown(descriptor, status.st_uid, status.st_gid)
                    os.chmod(nameless or draft, stat.S_IMODE(status.st_mode))
                if nameless:  # Only with a folder's descriptor does `link` follow this link.
                    os.link(f"{_OWN_FILES}/{nameless}", draft, src_dir_fd=nameless)
            os.replace(draft, self.target)
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            return False
        finally:
            draft.unlink(missing_ok=True)
        return True

    def _overwrite(self, content: bytes) -> None:
        """Write in place. Spaces take the room first, so that a full disk spoils nothing."""
        with open(self.target, "r+b") as file:
            size = file.seek(0, os.SEEK_END)
            file.write(b" " * (len(content) - size))
            file.seek(0)
            file.write(content.ljust(size))
            file.truncate(len(content))
            os.fsync(file.fileno())


def _nameless_file(folder: Path) -> int | None:
    """Open a file that vanishes with this process. Only some of Linux's file systems have them."""
    if sys.platform == "linux" and os.path.isdir(_OWN_FILES):
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o600)
    return None
