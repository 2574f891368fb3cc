"""The record of uncommitted work, and the claim that follows from it.

A file is *watched* from the first change that matters until git calls it clean. Its row has the
version that was last seen, and it has a row of *work* for each author. Nothing else is stored: a
claim is worked out when it is needed, so there is none to release or to leak.

    what is seen                        the record                      who is told
    a change by its author              the author's version is new     nobody
    a change by another agent           it is an author too, and the    both
                                        latest unless the file is
                                        claimed
    a change that only reformats        no new author                   both
    a change that may be a person's     doubtful work, with no claim    the authors
    a saved version that comes back     its author's again              the other authors
    the same content under a new name   the rows follow it              the other authors
    git's own merge                     no new author                   the authors
    the file is clean                   the rows go                     authors whose lines are gone
"""

import os
from collections.abc import Iterable
from typing import Literal, NamedTuple

from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.state.records import as_cell
from agent_mail_adapter.state.repository import Repository
from agent_mail_adapter.state.tables import Table
from agent_mail_adapter.work.agents import NOBODY, Agents
from agent_mail_adapter.work.disk import File, is_merging
from agent_mail_adapter.work.steps import OpenSteps


class Watched(NamedTuple):
    file: File
    stamp: str | None
    digest: str

    @property
    def has_gone(self) -> bool:
        return bool(self.digest) and not os.path.lexists(self.file.absolute)


class Work(NamedTuple):
    """One author's uncommitted change to one file."""

    file: File
    session: str
    digest: str
    """Of the author's latest version."""
    before: str | None
    """The digest of the uncommitted version that the author began with, if it began with one."""
    base: str
    """The file's object in HEAD at that time."""
    since: float
    claimed: float
    """When it last became the latest author. Zero if it never did, and -1 after an eviction."""
    harm: Literal["changed", "partly lost", "lost"] | None = None
    """What others have done to the author's latest version. The author has been told."""
    is_doubtful: bool = False
    """It came while a command of the author ran, and may be anybody's."""
    not_own: tuple[int, ...] = ()
    """Checksums of the lines that others added between the author's edits."""

    @property
    def was_harmed(self) -> bool:
        return self.harm in ("partly lost", "lost")


_WATCHED = Table("watched_files", Watched)
_WORK = Table("work", Work)


def watched(local: LocalContext, **where: object) -> list[Watched]:
    return local.state[_WATCHED].all(**where)


def last_seen(local: LocalContext, files: Iterable[File]) -> dict[File, Watched]:
    """Give the row of each of these files that is watched."""
    return {file: seen for file in files for seen in watched(local, **file._asdict())}


def work(local: LocalContext, **where: object) -> list[Work]:
    return local.state[_WORK].all(**where)


def watched_paths(local: LocalContext, worktree: str) -> list[str]:
    """List only the paths of a checkout's watched files, which takes far less than their rows."""
    query = f"SELECT path FROM {_WATCHED.name} WHERE scope = ? AND worktree = ?"
    rows = local.state.connection.execute(query, (local.state.scope, as_cell(worktree)))
    return [
        path if isinstance(path, str) else path.decode(errors="surrogatepass") for [path] in rows
    ]


def surviving_work(local: LocalContext, **where: object) -> list[Work]:
    """List the work of agents that is still in its files."""
    return [each for each in work(local, **where) if each.session != NOBODY and each.harm != "lost"]


def work_on(local: LocalContext, file: File) -> list[Work]:
    return work(local, **file._asdict())


def files_of(local: LocalContext, authors: Iterable[str]) -> set[File]:
    return {each.file for author in authors for each in work(local, session=author)}


def is_gits_own(local: LocalContext, file: File) -> bool:
    """Tell whether a file's changes are only those of a merge that is under way."""
    return not work_on(local, file) and is_merging(Repository(os.path.dirname(file.absolute)))


def watch(local: LocalContext, seen: Watched) -> None:
    local.state[_WATCHED].put(seen)


def keep(local: LocalContext, changed: Iterable[Work]) -> None:
    local.state[_WORK].put_all(changed)


def drop_author(local: LocalContext, work: Work) -> None:
    local.state[_WORK].delete(**work.file._asdict(), session=work.session)


def drop(local: LocalContext, file: File) -> None:
    with transaction(local.state.connection):
        local.state[_WATCHED].delete(**file._asdict())
        local.state[_WORK].delete(**file._asdict())


def claimant(
    file: File, authors: Iterable[Work], agents: Agents, steps: OpenSteps
) -> tuple[str, float] | None:
    """Find who has the one claim on a file, and when it lapses without another event."""
    latest = max(authors, key=lambda each: each.claimed, default=None)
    if (
        latest
        and latest.claimed > 0
        and (until := agents.claims_until(agents.owner(latest.session)))
    ):
        return agents.owner(latest.session), until
    return steps.holder(file)
