"""Replacing a mailbox's files by renames alone, so that a failure can put everything back."""

import os
import shutil
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from agent_mail_adapter.admin.mailbox import Mailbox
from agent_mail_adapter.model.outcome import degraded


def remove_tree(folder: Path) -> None:
    def unprotect(remove: Callable[[str], None], path: str, _: Any) -> None:
        os.chmod(path, stat.S_IRWXU)  # Windows keeps git's read-only objects otherwise.
        remove(path)

    shutil.rmtree(folder, onerror=unprotect)


class Swap:
    """Work folders lie in the root and beside the database, since a rename stays on one disk."""

    def __init__(self, mailbox: Mailbox, operation: str) -> None:
        self._mailbox = mailbox
        self._operation = operation
        self._work: dict[Path, Path] = {}
        self._moves: list[tuple[Path, Path]] = []
        self._made: list[Path] = []

    def _make(self, folder: Path) -> None:
        self._made += reversed([step for step in (folder, *folder.parents) if not step.exists()])
        folder.mkdir(parents=True, exist_ok=True)

    def _place(self, path: Path, side: str) -> Path:
        root = self._mailbox.root
        base = root if path.is_relative_to(root) else path.parent
        if base not in self._work:
            self._make(base)
            self._work[base] = Path(tempfile.mkdtemp(prefix=f".ama-{self._operation}-", dir=base))
        place = self._work[base] / side / path.relative_to(base)
        place.parent.mkdir(parents=True, exist_ok=True)
        return place

    def staged(self, path: Path) -> Path:
        """Where to prepare what `bring_in` will put at `path`."""
        return self._place(path, "new")

    def _move(self, source: Path, target: Path) -> None:
        self._moves.append((source, target))
        os.rename(source, target)

    def take_out(self) -> None:
        for path in self._mailbox.paths():
            self._move(path, self._place(path, "old"))

    def bring_in(self, path: Path) -> None:
        self._make(path.parent)
        self._move(self.staged(path), path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        folders = ", ".join(map(str, self._work.values()))
        try:
            for source, target in reversed(self._moves if failure else ()):
                if not os.path.lexists(source):
                    os.rename(target, source)
        except OSError as error:
            raise degraded(
                "not_rolled_back",
                f"The {self._operation} failed, and so did putting the mailbox back ({error}); "
                f"its missing files are under old/ in {folders}.",
            ) from None
        try:
            for folder in self._work.values():
                remove_tree(folder)
        except OSError as error:
            raise degraded(
                "not_cleaned_up",
                f"The {self._operation} {'failed' if failure else 'is done'}, but its work folder "
                f"could not be deleted ({error}); delete {folders}.",
            ) from None
        for folder in reversed(self._made if failure else ()):
            with suppress(OSError):
                folder.rmdir()
