"""Looks at files, and brings the record of `records.py` up to date with what really changed.

Whoever looks first records a change, under the name of the agent whose step can have made it.
Lookers take turns in each checkout.
"""

import math
import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress

from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.state import locks
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.work import notices, records, saved, stashes
from agent_mail_adapter.work.agents import Agents
from agent_mail_adapter.work.authors import add_work, is_own
from agent_mail_adapter.work.disk import (
    Checkout,
    Content,
    File,
    Status,
    by_worktree,
    content_of,
    is_conclusive,
)
from agent_mail_adapter.work.losses import Losses
from agent_mail_adapter.work.notices import MOST_NEW_FILES, Notice
from agent_mail_adapter.work.records import Watched
from agent_mail_adapter.work.steps import Cause, Ending, OpenSteps, Step

_LONGEST_WAIT = 10.0


def refresh(local: LocalContext, files: Iterable[File]) -> None:
    """Look at those of these watched files that can have changed, or have been committed."""
    seen = records.last_seen(local, files)
    _look_where_due(local, seen, seen)


def try_refresh(local: LocalContext, files: Iterable[File]) -> None:
    """Refresh files. Where git cannot show more, the last look stands."""
    with suppress(OSError, Verdict):
        refresh(local, files)


def save_first(local: LocalContext, files: Iterable[File]) -> None:
    """Look at files that are about to change, and save any uncommitted version, whoever made it."""
    files = list(files)
    _look_where_due(local, files, records.last_seen(local, files))


def _look_where_due(local: LocalContext, files: Iterable[File], seen: dict[File, Watched]) -> None:
    """Ask git only about the files whose state cannot be told without it."""
    for worktree, own in by_worktree(files).items():
        if any(seen[file].has_gone for file in own if file in seen):
            _look(local, worktree, None)  # It may be there under another name.
            seen = seen | records.last_seen(local, own)
        checkout = Checkout(worktree, local.call.deadline)
        due = [file for file in own if file in seen and not checkout.is_unchanged(*seen[file])]
        due += [file for file in own if file not in seen and os.path.lexists(file.absolute)]
        if due:
            _look(local, worktree, due, saves_all=True)


def look_around(local: LocalContext, worktree: str) -> None:
    """Note what a person has changed, so that no later command is taken for its cause.

    Work in other checkouts is looked at too, since its author may never come back.
    """
    _look(local, worktree, None)
    refresh(local, (each.file for each in records.watched(local)))


def look_after(local: LocalContext, step: Step, *, has_result: bool) -> list[File]:
    """Look at all that a tool can have changed, and return the files that it may have."""
    causes: dict[File, Cause] = {}
    places = {**by_worktree((*step.files, *step.taken)), **dict.fromkeys(step.worktrees)}
    for worktree, files in places.items() if step.began else ():
        causes |= _look(local, worktree, files, ending=Ending(step, has_result))
    if step.began and step.stashed:
        stashes.tell_of_those_gone(local, step)
    return [file for file, cause in causes.items() if step.session in cause.actors]


def _look(
    local: LocalContext,
    worktree: str,
    files: Collection[File] | None,
    *,
    ending: Ending | None = None,
    saves_all: bool = False,
) -> dict[File, Cause]:
    """Look at these files of one checkout, or at all. Return who made each change that is new."""
    deadline = local.call.deadline
    patience = Deadline(min(_LONGEST_WAIT, deadline.remaining()))
    with locks.turn(local.call.home, f"work in {worktree}", patience):
        return _Look(local, Checkout(worktree, deadline), ending).at(files, saves_all=saves_all)


class _Look:
    def __init__(self, local: LocalContext, checkout: Checkout, ending: Ending | None) -> None:
        self._local, self._checkout, self._ending = local, checkout, ending
        self._agents = Agents(local)

    def at(self, files: Collection[File] | None, *, saves_all: bool) -> dict[File, Cause]:
        local, checkout = self._local, self._checkout
        if files is None:
            watched = {each.file: each for each in records.watched(local, worktree=checkout.top)}
        else:
            watched = records.last_seen(local, files)
        # Before git is asked, so that a change meanwhile shows at the next look.
        stamps = {file: checkout.stamp(file) for file in watched}
        dirty = checkout.dirty(files) if checkout.exists() else {}
        if files is None:  # Git does not list the files of a repository that is no submodule.
            dirty |= checkout.dirty([*filter(checkout.is_nested, watched.keys() - dirty.keys())])
        self._steps = OpenSteps(local, self._agents, self._ending)
        found = self._follow_renames(watched, dirty)
        due = [
            file
            for file, seen in watched.items()
            if not (is_conclusive(seen.stamp) and seen.stamp == stamps[file] and file in dirty)
        ]
        work = [each for file in due for each in records.work_on(local, file)]
        self._losses = Losses(local, self._agents, checkout, work)
        # A new file only looks clean once git has been told to ignore it.
        added = {each.file for each in work if not each.base and each.file not in dirty}
        ignored = checkout.ignored(file for file in added if os.path.lexists(file.absolute))
        causes = {
            file: self._cause(file, dirty.get(file), is_watched=file in watched)
            for file in (*due, *(file for file in dirty if file not in watched))
        }
        if not saves_all:
            causes = self._worth_watching(causes, dirty, watched)
        # New work comes first, should time run out.
        for file, cause in sorted(causes.items(), key=lambda pair: pair[0] not in dirty):
            if not local.call.deadline.remaining():
                raise TimeoutError("there were too many files to look at")
            stamp = stamps[file] if file in stamps else checkout.stamp(file)
            if file in ignored:
                self._losses.drop_ignored(file, records.work_on(local, file))
            elif self._record(file, dirty.get(file), watched.get(file), cause, stamp):
                found[file] = cause
        return found

    def _follow_renames(
        self, watched: dict[File, Watched], dirty: Collection[File]
    ) -> dict[File, Cause]:
        """Move the work of renamed files, also in `watched`, and return who renamed each."""
        found: dict[File, Cause] = {}
        for old, new in self._renames(watched, dirty):
            cause, replaced = (
                self._cause(new, None, is_watched=True),
                records.work_on(self._local, new),
            )
            # Otherwise it undoes another's removal, which must be told.
            if all(is_own(self._agents, each, cause) for each in replaced):
                watched[new] = Watched(new, None, watched.pop(old).digest)
                self._move_work(old, watched[new], cause)
                found |= {old: cause, new: cause}
        return found

    def _renames(
        self, watched: dict[File, Watched], dirty: Collection[File]
    ) -> list[tuple[File, File]]:
        """Pair each watched file that has gone with a file that has since come with its content."""
        gone, since = defaultdict(list), math.inf
        for file in sorted((file for file, seen in watched.items() if seen.has_gone), reverse=True):
            gone[watched[file].digest].append(file)
            since = min([since, *(each.since for each in records.work_on(self._local, file))])
        fresh = sorted(
            file
            for file in dirty
            if gone and not (file in watched and watched[file].digest)
            if self._checkout.changed_at(file, is_new=True) >= since
        )
        return [(same.pop(), file) for file in fresh if (same := gone[content_of(file).digest])]

    def _move_work(self, old: File, seen: Watched, cause: Cause) -> None:
        """Move a file's work to its new name, and tell the authors who did not rename it."""
        local, new, authors = self._local, seen.file, records.work_on(self._local, old)
        with transaction(local.state.connection):
            records.drop(local, old)
            records.drop(local, new)
            records.watch(local, seen)
            records.keep(local, (each._replace(file=new) for each in authors))
            saved.move(local, old, new)
            others = {each.session for each in authors if each.harm != "lost"} - {*cause.actors}
            notices.add(local, *(Notice(each, new, "moved") for each in others))

    def _cause(self, file: File, status: Status | None, *, is_watched: bool) -> Cause:
        is_new = bool(status and not status.base and not is_watched)
        return self._steps.cause(file, self._checkout.changed_at(file, is_new=is_new))

    def _worth_watching(
        self, causes: dict[File, Cause], dirty: dict[File, Status], watched: Collection[File]
    ) -> dict[File, Cause]:
        """Leave out what git changed, a person's new files, and a flood of new files."""

        def matters(file: File, cause: Cause) -> bool:
            if file in watched or cause.is_foreseen:
                return True
            status = dirty[file]
            is_known = cause.actors or status.base or saved.of_file(self._local, file)
            return bool(is_known) and not status.is_merged

        causes = {file: cause for file, cause in causes.items() if matters(file, cause)}
        new = [file for file in causes if file not in watched and dirty[file] == Status()]
        if len(new) <= MOST_NEW_FILES:
            return causes
        for actor in causes[new[0]].actors:
            notices.add(self._local, Notice(actor, new[0], "many"))
        return {file: causes[file] for file in causes.keys() - new}

    def _record(
        self,
        file: File,
        status: Status | None,
        seen: Watched | None,
        cause: Cause,
        stamp: str | None,
    ) -> bool:
        """Record what a file holds now, and tell whether that is new."""
        local = self._local
        now = Content() if status and status.is_deleted else content_of(file)
        is_changed = seen is None or seen.digest != now.digest
        authors = records.work_on(local, file)
        is_clean, losses = not status, self._losses
        harmed = [e for e in authors if is_changed and losses.may_harm(cause, e, is_clean=is_clean)]
        earlier = seen.digest if seen else ""
        gone = {each for each in harmed if losses.is_gone(each, earlier, now, is_clean=is_clean)}
        with transaction(local.state.connection):
            for work in gone:
                losses.tell_of_loss(work, now, cause, is_clean=is_clean)
            if not status:
                for work in authors:
                    is_given_up = is_changed and work not in harmed
                    fate: saved.Fate = "replaced" if is_given_up else "committed"
                    saved.set_fate(local, file, work.session, fate)
                records.drop(local, file)
                return is_changed
            records.watch(local, Watched(file, stamp, now.digest))
            if not is_changed:
                saved.set_mode(local, file, now)
                return False
            for work in harmed:
                if work not in gone and work.digest != now.digest:
                    losses.tell_of_change(work, cause)
            add_work(local, self._steps, file, status, seen, now, cause)
        return True
