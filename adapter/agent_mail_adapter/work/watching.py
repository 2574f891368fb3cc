"""Looks at files, and brings the record of `records.py` up to date with what really changed.

Whoever looks first records a change, under the name of the agent whose step can have made it.
Lookers take turns in each checkout.
"""

import math
import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.state import locks
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.work import notices, records, saved
from agent_mail_adapter.work.agents import Agents
from agent_mail_adapter.work.authors import add_work, is_own
from agent_mail_adapter.work.disk import Change, Checkout, Content, File, by_worktree, content_of
from agent_mail_adapter.work.history import History
from agent_mail_adapter.work.losses import Losses
from agent_mail_adapter.work.notices import MOST_NEW_FILES, Notice
from agent_mail_adapter.work.records import Watched
from agent_mail_adapter.work.steps import Cause, Ending, OpenSteps, Step

_LONGEST_WAIT = 10.0


class Seen(NamedTuple):
    """A change that a look found."""

    file: File
    cause: Cause


def refresh(site: Site, files: Iterable[File]) -> None:
    """Look at those of these watched files that can have changed, or have been committed."""
    save_first(site, (file for file in files if records.watched(site, **file._asdict())))


def try_refresh(site: Site, files: Iterable[File]) -> None:
    """Refresh files. Where git cannot show more, the last look stands."""
    with suppress(OSError, Verdict):
        refresh(site, files)


def save_first(site: Site, files: Iterable[File]) -> None:
    """Look at files that are about to change, and save any uncommitted version, whoever made it."""
    for worktree, own in by_worktree(files).items():
        checkout = Checkout(worktree, site.call.deadline)
        seen = [each for file in own for each in records.watched(site, **file._asdict())]
        if any(each.has_gone for each in seen):  # It may be there under another name.
            _look(site, worktree, None)
        same = {e.file for e in seen if e.stamp and e.stamp == checkout.stamp(e.file)}
        if due := [file for file in own if file not in same]:
            _look(site, worktree, due, saves_all=True)


def look_around(site: Site, worktree: str) -> None:
    """Note what a person has changed, so that no later command is taken for its cause.

    Work in other checkouts is looked at too, since its author may never come back.
    """
    _look(site, worktree, None)
    refresh(site, (each.file for each in records.watched(site)))


def look_after(site: Site, step: Step, *, has_result: bool) -> list[File]:
    """Look at all that a tool can have changed, and return the files that it may have."""
    found: list[Seen] = []
    places = {**by_worktree((*step.files, *step.taken)), **dict.fromkeys(step.worktrees)}
    for worktree, files in places.items() if step.began else ():
        found += _look(site, worktree, files, ending=Ending(step, has_result))
    return [each.file for each in found if step.session in each.cause.actors]


def _look(
    site: Site,
    worktree: str,
    files: Collection[File] | None,
    *,
    ending: Ending | None = None,
    saves_all: bool = False,
) -> list[Seen]:
    """Look at these files of one checkout, or at all of them."""
    deadline = site.call.deadline
    patience = Deadline(min(_LONGEST_WAIT, deadline.remaining()))
    with locks.turn(site.call.home, f"work in {worktree}", patience):
        return _Look(site, Checkout(worktree, deadline), ending).at(files, saves_all)


class _Look:
    def __init__(self, site: Site, checkout: Checkout, ending: Ending | None) -> None:
        self._site, self._checkout, self._ending = site, checkout, ending
        self._agents = Agents(site)

    def at(self, files: Collection[File] | None, saves_all: bool) -> list[Seen]:
        site, checkout = self._site, self._checkout
        rows = (
            records.watched(site, worktree=checkout.top)
            if files is None
            else [each for file in files for each in records.watched(site, **file._asdict())]
        )
        watched = {each.file: each for each in rows}
        # Before git is asked, so that a change meanwhile shows at the next look.
        stamps = {file: checkout.stamp(file) for file in watched}
        changes = checkout.changes(files) if checkout.exists() else {}
        self._steps = OpenSteps(site, self._agents, self._ending)
        found = []
        for old, new in self._renames(watched, changes):
            cause = self._cause(new, None, is_watched=True)
            if not all(is_own(self._agents, each, cause) for each in records.work_on(site, new)):
                continue  # It undoes another's removal, which must be told.
            self._follow(watched.pop(old), new, cause)
            found += [Seen(old, cause), Seen(new, cause)]
            [watched[new]], stamps[new] = (
                records.watched(site, **new._asdict()),
                checkout.stamp(new),
            )
        due = [
            file
            for file, seen in watched.items()
            if not seen.stamp or seen.stamp != stamps[file] or file not in changes
        ]
        work = [each for file in due for each in records.work_on(site, file)]
        self._losses = Losses(site, self._agents, History(checkout, site.repository, work))
        # A new file only looks clean once git has been told to ignore it.
        added = {each.file for each in work if not each.base and each.file not in changes}
        self._ignored = checkout.ignored(file for file in added if os.path.lexists(file.absolute))
        causes = {
            file: self._cause(file, changes.get(file), is_watched=file in watched)
            for file in (*due, *(file for file in changes if file not in watched))
        }
        if not saves_all:
            causes = self._worth_watching(causes, changes, watched)
        # New work comes first, should time run out.
        for file, cause in sorted(causes.items(), key=lambda pair: pair[0] not in changes):
            if not site.call.deadline.remaining():
                raise TimeoutError("there were too many files to look at")
            stamp = stamps[file] if file in stamps else checkout.stamp(file)
            if self._record(file, changes.get(file), watched.get(file), cause, stamp):
                found.append(Seen(file, cause))
        return found

    def _renames(
        self, watched: dict[File, Watched], changes: Collection[File]
    ) -> list[tuple[File, File]]:
        """Pair each watched file that has gone with a file that has since come with its content."""
        gone, since = defaultdict(list), math.inf
        for file in sorted((file for file, seen in watched.items() if seen.has_gone), reverse=True):
            gone[watched[file].digest].append(file)
            since = min([since, *(each.since for each in records.work_on(self._site, file))])
        fresh = sorted(
            file
            for file in changes
            if gone and not (file in watched and watched[file].digest)
            if self._checkout.changed_at(file, is_new=True) >= since
        )
        return [(same.pop(), file) for file in fresh if (same := gone[content_of(file).digest])]

    def _follow(self, seen: Watched, new: File, cause: Cause) -> None:
        """Move a file's work to its new name, and tell the authors who did not rename it."""
        site, authors = self._site, records.work_on(self._site, seen.file)
        with transaction(site.state.connection):
            records.drop(site, seen.file)
            records.drop(site, new)
            records.watch(site, Watched(new, None, seen.digest))
            records.keep(site, (each._replace(file=new) for each in authors))
            saved.move(site, seen.file, new)
            others = {each.session for each in authors if each.harm != "lost"} - {*cause.actors}
            notices.add(site, *(Notice(each, new, "moved") for each in others))

    def _cause(self, file: File, change: Change | None, *, is_watched: bool) -> Cause:
        is_new = bool(change and not change.base and not is_watched)
        return self._steps.cause(file, self._checkout.changed_at(file, is_new=is_new))

    def _worth_watching(
        self, causes: dict[File, Cause], changes: dict[File, Change], watched: Collection[File]
    ) -> dict[File, Cause]:
        """Leave out what git changed, a person's new files, and a flood of new files."""

        def matters(file: File, cause: Cause) -> bool:
            if file in watched or cause.is_foreseen:
                return True
            change = changes[file]
            is_known = cause.actors or change.base or saved.of_file(self._site, file)
            return bool(is_known) and not change.is_merged

        causes = {file: cause for file, cause in causes.items() if matters(file, cause)}
        new = [file for file in causes if file not in watched and changes[file] == Change()]
        if len(new) <= MOST_NEW_FILES:
            return causes
        for actor in causes[new[0]].actors:
            notices.add(self._site, Notice(actor, new[0], "many"))
        return {file: causes[file] for file in causes.keys() - new}

    def _record(
        self,
        file: File,
        change: Change | None,
        seen: Watched | None,
        cause: Cause,
        stamp: str | None,
    ) -> bool:
        """Record what a file holds now, and tell whether that is new."""
        site = self._site
        now = Content() if change and change.is_deleted else content_of(file)
        is_changed = seen is None or seen.digest != now.digest
        authors = records.work_on(site, file)
        if file in self._ignored:
            self._losses.let_go(file, authors)
            return False
        harmed = [
            each for each in authors if is_changed and self._losses.harms(cause, each, change)
        ]
        gone = {each for each in harmed if self._losses.is_gone(each, now, is_clean=not change)}
        with transaction(site.state.connection):
            for work in gone:
                self._losses.tell_of_loss(work, now, cause, is_clean=not change)
            if not change:
                for work in authors:
                    is_given_up = is_changed and work not in harmed
                    fate: saved.Fate = "replaced" if is_given_up else "committed"
                    saved.set_fate(site, file, work.session, fate)
                records.drop(site, file)
                return is_changed
            records.watch(site, Watched(file, stamp, now.digest))
            if not is_changed:
                saved.set_mode(site, file, now)
                return False
            for work in harmed:
                if work not in gone and work.digest != now.digest:
                    self._losses.tell_of_change(work, cause)
            add_work(site, self._steps, file, change, seen, now, cause)
        return True
