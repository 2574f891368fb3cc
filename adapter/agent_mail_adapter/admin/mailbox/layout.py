"""Which files are the mailbox's own. A storage root may hold other things, and they are left."""

import os
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field

from agent_mail_adapter.admin.mailbox import contents
from agent_mail_adapter.admin.plan import RealPath, StoppedRootOptions
from agent_mail_adapter.admin.roots import on_root
from agent_mail_adapter.backends.connect import open_backend
from agent_mail_adapter.backends.ownership import ACTIVITY_LOCK, busy, owned, require_unowned
from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import Outcome, Verdict, refused
from agent_mail_adapter.models.request import Option
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.state import unfinished
from agent_mail_adapter.state.repository import Repository, git, same_folder

_ANSWER_SECONDS = 5.0
PROJECTS = "projects"
OWN_PREFIX = ".ama-"
"""Of all that the adapter itself keeps in a root."""
HISTORY = (".git", ".gitattributes")
TABLES = frozenset({"projects", "agents", "file_reservations"})
"""Those by which an Agent Mail database is known."""
_COMMIT_LOCKS = (".commit.lock", ".commit.lock.owner.json")
_DATABASE_SUFFIXES = (".sqlite3", ".sqlite", ".db")


@contextmanager
def alone_on(root: str) -> Iterator[None]:
    """Lock a root, so that another state folder's restore is not taken for a killed one."""
    if sys.platform == "win32" or not os.path.isdir(root):
        yield
        return
    import fcntl

    descriptor = os.open(root, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise busy(root) from None
        yield
    finally:
        os.close(descriptor)


def require_stopped(local: LocalContext) -> None:
    """Refuse a root that any server or process is using."""
    binding = local.binding
    require_unowned(binding.storage_root, binding.database, local.call.deadline)
    # A server in a container, or of another user, is not among the processes seen here. The
    # kept one's lock tells all, and its port may be another program's by now.
    if binding.url and not local.kept_server() and _answers(local):
        raise owned(binding.storage_root, f"answers at {binding.url}", binding.owner())


def _answers(local: LocalContext) -> bool:
    deadline = Deadline(min(_ANSWER_SECONDS, local.call.deadline.remaining()))
    # Without the token, which the operator may not have: a refusal is an answer too.
    binding = local.binding._replace(token_env=None, token_file=None)
    try:
        with closing(open_backend(binding, deadline, local.state, local.bindings)) as backend:
            backend.projects()
    except Verdict as verdict:
        return verdict.outcome is not Outcome.UNAVAILABLE
    return True


class DestroyingOptions(StoppedRootOptions):
    destroy: Annotated[RealPath, Option(metavar="ROOT")] = Field(
        description="The storage root, spelled out: what is in its mailbox now will be lost."
    )


class Mailbox(NamedTuple):
    root: Path
    database: Path
    archive: list[str]
    """Relative to the root, as are the other lists."""
    locks: list[str]
    foreign: list[str]

    def paths(self) -> list[Path]:
        in_root = (self.root / name for name in (*self.archive, *self.locks))
        return [*in_root, *contents.database_files(self.database)]

    def described(self) -> str:
        return (
            f"the database {self.database}, and in {self.root}: {listed(self.archive, 12) or '-'}"
        )

    def left_alone(self) -> list[str]:
        return [f"leave alone, in the root: {listed(self.foreign, 12)}."] if self.foreign else []


def is_within(path: str | Path, folder: str | Path) -> bool:
    real = Path(os.path.realpath(path))
    return any(same_folder(str(step), str(folder)) for step in (real, *real.parents))


def database_of(local: LocalContext) -> Path:
    if not local.binding.database:
        raise refused(
            "database_unknown",
            "The place of this root's database is not known; name it with `ama-admin rebind "
            "--database FILE`.",
        )
    return Path(local.binding.database)


def _slugs(database: Path) -> set[str]:
    """List a database's projects. A damaged one names none, but is still one to replace."""
    if not database.exists():
        return set()
    try:
        with contents.reading(database) as connection:
            names = contents.table_names(connection)
            if not names:
                return set()
            if TABLES.issubset(names):
                return {slug for (slug,) in connection.execute("SELECT slug FROM projects")}
    except sqlite3.DatabaseError:
        if database.suffix in _DATABASE_SUFFIXES and database.is_file():
            return set()
    raise refused("not_a_mailbox", f"{database} is not an Agent Mail database, so it is left.")


def _names(folder: Path) -> list[str]:
    return sorted(os.listdir(folder)) if folder.is_dir() else []


def _history_is_own(local: LocalContext, root: Path, foreign: list[str]) -> bool:
    """Tell whether the root's git repository is the mailbox's. A server commits to any it finds."""
    others = [f":(literal){name}" for name in foreign if name.startswith(f"{PROJECTS}/")]
    outside = [".", f":!{PROJECTS}", ":!.gitattributes"]
    if (root / ".git").is_dir():
        queries = [
            ("--git-dir=.git", *query, "--", *paths)
            for paths in filter(None, (outside, others))
            for query in (("ls-files",), ("log", "--all", "-1", "--format=%H"))
        ]
        try:
            return not any(
                git(str(root), *q, timeout=local.call.deadline.remaining()) for q in queries
            )
        except TimeoutError:
            raise
        except OSError:  # A damaged repository is the mailbox's only if all else there is.
            pass
    return not set(foreign) - {"backups"} and not (root / ".git").is_file()


def find_mailbox(local: LocalContext, *, half: bool = False) -> Mailbox:
    """Sort a root's files. With `half`, take what there is while an operation is unfinished."""
    root, database = Path(local.binding.storage_root), database_of(local)
    if not half:
        unfinished.require_none(str(root))
    slugs = _slugs(database) | {b.slug for b in on_root(local.bindings, str(root))}
    archive: list[str] = []
    foreign: list[str] = []
    for name in _names(root / PROJECTS):
        is_own = name in slugs or any((root / PROJECTS / name).glob("agents/*/profile.json"))
        (archive if is_own else foreign).append(f"{PROJECTS}/{name}")
    known = {PROJECTS, ACTIVITY_LOCK, *HISTORY, *_COMMIT_LOCKS}
    known |= {path.name for path in contents.database_files(database) if path.parent == root}
    present = [name for name in _names(root) if not name.startswith(OWN_PREFIX)]
    foreign += [name for name in present if name not in known]
    history = [name for name in HISTORY if name in present]
    (archive if _history_is_own(local, root, foreign) else foreign).extend(history)
    links = contents.links_out(root, archive, local.call.deadline)
    if links := links + [database] * database.is_symlink():
        raise refused(
            "linked_mailbox",
            f"Part of the mailbox lies elsewhere, behind {listed(map(str, links))}; replace each "
            "link with what it leads to, or with a mount.",
        )
    locks = [name for name in _COMMIT_LOCKS if name in present]
    return Mailbox(root, database, sorted(archive), locks, [] if half else sorted(foreign))


def require_safe(local: LocalContext, options: DestroyingOptions) -> None:
    """Refuse to destroy a root that is misnamed, or that holds a project or the home folder."""
    root = local.binding.storage_root
    if not same_folder(options.destroy, root):
        raise refused("wrong_root", "--destroy does not name this project's storage root.")
    checkouts = (Repository(binding.checkout) for binding in local.bindings)
    precious = {top: "project" for checkout in checkouts for top in checkout.worktrees()}
    for path, kind in (precious | {os.path.expanduser("~"): "home folder"}).items():
        if is_within(path, root):
            raise refused(
                "unsafe_root", f"The storage root is or contains the {kind} {path}, so it is left."
            )
