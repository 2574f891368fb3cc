"""Changing a mailbox's files so that it can be undone, even after the process was killed.

The record in the root is written before each stage, and every step of `undo` and `finish` can be
repeated, so these two may be killed as well.
"""

import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from agent_mail_adapter.admin import roots
from agent_mail_adapter.admin.mailbox import contents
from agent_mail_adapter.admin.mailbox.layout import OWN_PREFIX, PROJECTS, Mailbox
from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.models.outcome import Code, degraded
from agent_mail_adapter.state import documents, unfinished
from agent_mail_adapter.state.unfinished import Work


def remove_tree(folder: Path) -> None:
    def unprotect(remove: Callable[[str], None], path: str, _: Any) -> None:
        os.chmod(path, stat.S_IRWXU)  # Windows keeps git's read-only objects otherwise.
        remove(path)

    shutil.rmtree(folder, onerror=unprotect)


def _names(root: Path, paths: Iterable[Path]) -> list[str]:
    return [str(path.relative_to(root) if path.is_relative_to(root) else path) for path in paths]


class Swap:
    """One change of a mailbox. Its work folders are beside what they replace, on one disk."""

    def __init__(self, local: LocalContext, work: Work) -> None:
        self._local = local
        self._root = Path(local.binding.storage_root)
        self._database = self._root / work.database
        self.work = work

    def record(self, **changes: Any) -> None:
        work = self.work._replace(**changes)
        documents.write(str(self._root), unfinished.FILE, unfinished.FORMAT, work=work._asdict())
        self.work = work
        contents.sync(self._root)

    def _base(self, path: Path) -> Path:
        return self._root if path.is_relative_to(self._root) else path.parent

    def _folder(self, base: Path) -> Path:
        return base / f"{OWN_PREFIX}{self.work.operation}-{self.work.id}"

    def _folders(self) -> list[Path]:
        bases = dict.fromkeys((self._root, self._base(self._database)))
        return [self._folder(base) for base in bases]

    def _place(self, path: Path, side: str) -> Path:
        return self._folder(self._base(path)) / side / path.relative_to(self._base(path))

    def _prepared(self, path: Path, side: str) -> Path:
        self._folder(self._base(path)).mkdir(mode=0o700, parents=True, exist_ok=True)
        (place := self._place(path, side)).parent.mkdir(parents=True, exist_ok=True)
        return place

    def staged(self, path: Path) -> Path:
        """Return where to prepare what `exchange` will put at `path`."""
        return self._prepared(path, "new")

    def exchange(self, mailbox: Mailbox, staged: Sequence[Path] = ()) -> None:
        """Take the mailbox out, and put these paths in."""
        contents.fold_log(self._database)
        taken = mailbox.paths()
        self.record(taken=_names(self._root, taken), brought=_names(self._root, staged))
        for path in taken:
            os.rename(path, self._prepared(path, "old"))
        for path in staged:
            path.parent.mkdir(parents=True, exist_ok=True)
            os.rename(self.staged(path), path)

    def keep_copy(self, mailbox: Mailbox) -> None:
        """Copy the mailbox aside, before a change that is made in place."""
        contents.fold_log(self._database)
        for path in (taken := mailbox.paths()):
            copy = self._prepared(path, "old")
            contents.copy_entries(path.parent, [path.name], copy.parent, self._local.call.deadline)
        contents.flush(*self._folders())
        self.record(taken=_names(self._root, taken))

    def _is_original(self, path: Path) -> bool:
        [name] = _names(self._root, [path])
        return name in self.work.taken and not os.path.lexists(self._place(path, "old"))

    def undo(self, *, keep_displaced: bool) -> None:
        """Put the old mailbox back. What is in its way may hold mail sent after a kill."""
        paths = [self._root / name for name in (*self.work.taken, *self.work.brought)]
        if self._database in paths and not self._is_original(self._database):
            # SQLite would apply another database's log to the one that is put back.
            paths += contents.database_files(self._database)
        for path in reversed(dict.fromkeys(paths)):
            if os.path.lexists(path) and not self._is_original(path):
                place = self._prepared(path, "displaced")
                if os.path.lexists(place):  # An earlier undo was killed.
                    place = Path(tempfile.mkdtemp(dir=place.parent), place.name)
                os.rename(path, place)
            if os.path.lexists(old := self._place(path, "old")):
                path.parent.mkdir(parents=True, exist_ok=True)
                os.rename(old, path)
        for folder in self._folders() if keep_displaced else ():
            if (folder / "displaced").exists():
                kept = tempfile.mkdtemp(prefix=f"{OWN_PREFIX}displaced-", dir=folder.parent)
                os.rename(folder / "displaced", Path(kept, "files"))
                self._local.call.observed.append(
                    f"What lay in the mailbox's place is kept in {kept}."
                )
        self._end()
        for name in reversed(self.work.made):
            with suppress(OSError):
                (self._root / name).rmdir()

    def finish(self) -> None:
        """Keep the new mailbox, and delete the old one."""
        if self.work.operation == "restore":
            roots.forget_ids(self._local)
        if self.work.operation == "reset":
            with suppress(OSError):
                (self._root / PROJECTS).rmdir()
        self._end()

    def _end(self) -> None:
        for folder in filter(Path.exists, self._folders()):
            remove_tree(folder)
        for name in (unfinished.FILE + documents.DRAFT, unfinished.FILE):
            (self._root / name).unlink(missing_ok=True)

    def settle(self, *, keep_displaced: bool) -> None:
        """Leave one whole mailbox: the new one if it was verified, or else the old one."""
        try:
            if self.work.is_done:
                self.finish()
            else:
                self.undo(keep_displaced=keep_displaced)
        except OSError as error:
            code: Code
            code, what = (
                ("not_cleaned_up", "is done, but tidying up")
                if self.work.is_done
                else ("not_rolled_back", "did not finish, and putting the mailbox back")
            )
            raise degraded(
                code,
                f"The {self.work.operation} {what} failed ({error}); mend that, then run "
                "`ama-admin recover`.",
            ) from None


@contextmanager
def swapping(local: LocalContext, mailbox: Mailbox) -> Iterator[Swap]:
    """Change a mailbox. The change stays only if the block ends without an error."""
    root = mailbox.root
    needed = (root / PROJECTS, mailbox.database.parent)
    made = sorted({step for path in needed for step in (path, *path.parents) if not step.exists()})
    [database] = _names(root, [mailbox.database])
    swap = Swap(
        local, Work(local.call.operation, local.call.id, database, _names(root, made), [], [])
    )
    try:
        swap.record()
        yield swap
        swap.record(is_done=True)
    finally:
        swap.settle(keep_displaced=False)
