"""Looks at files, and brings the record of `records.py` up to date with what really changed.

Whoever looks first records a change, under the name of the agent whose step can have made it.
Lookers take turns in each checkout.
"""

import time
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.state import locks
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.work import lines, notices, records, saved
from agent_mail_adapter.work.agents import NOBODY, Agents
from agent_mail_adapter.work.disk import Change, Checkout, Content, File, by_worktree, content_of
from agent_mail_adapter.work.notices import MOST_NEW_FILES, Notice
from agent_mail_adapter.work.records import Watched, Work
from agent_mail_adapter.work.steps import Cause, Ending, OpenSteps, Step

_LONGEST_WAIT = 10.0


class Seen(NamedTuple):
    """A change that a look found."""

    file: File
    cause: Cause


def refresh(site: Site, files: Iterable[File]) -> None:
    """Look at those of these watched files that can have changed, or have been committed."""
    save_first(site, (file for file in files if records.watched(site, **file._asdict())))


def save_first(site: Site, files: Iterable[File]) -> None:
    """Look at files that are about to change, and save any uncommitted version, whoever made it."""
    for worktree, own in by_worktree(files).items():
        checkout = Checkout(worktree, site.call.deadline)
        seen = (each for file in own for each in records.watched(site, **file._asdict()))
        same = {e.file for e in seen if e.stamp and e.stamp == checkout.stamp(e.file)}
        if due := [file for file in own if file not in same]:
            _look(site, worktree, due, saves_all=True)


def look_around(site: Site, worktree: str) -> None:
    """Note a person's deletions, which have no time of their own to tell them from a command's."""
    _look(site, worktree, None)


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
        due = [f for f, seen in watched.items() if not seen.stamp or seen.stamp != stamps[f]]
        causes = {
            file: self._cause(file, changes.get(file), is_watched=file in watched)
            for file in (*due, *(file for file in changes if file not in watched))
        }
        if not saves_all:
            causes = self._worth_watching(causes, changes, watched)
        found = []
        for file, cause in causes.items():
            if not site.call.deadline.remaining():
                raise TimeoutError("there were too many files to look at")
            stamp = stamps[file] if file in stamps else checkout.stamp(file)
            if self._record(file, changes.get(file), watched.get(file), cause, stamp):
                found.append(Seen(file, cause))
        return found

    def _cause(self, file: File, change: Change | None, *, is_watched: bool) -> Cause:
        is_new = bool(change and not change.base and not is_watched)
        return self._steps.cause(file, self._checkout.changed_at(file, is_new=is_new))

    def _worth_watching(
        self, causes: dict[File, Cause], changes: dict[File, Change], watched: Collection[File]
    ) -> dict[File, Cause]:
        """Leave out what a person or git changed, and a flood of new files."""

        def matters(file: File, cause: Cause) -> bool:
            if file in watched or cause.is_foreseen:
                return True
            # A deletion has no time of its own, so a later step could be taken for its cause.
            change = changes[file]
            return not change.is_merged and (bool(cause.actors) or change.is_deleted)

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
        harmed = [each for each in authors if is_changed and not self._is_own(each, cause)]
        gone = {each for each in harmed if self._is_gone(each, now, is_clean=not change)}
        is_ignored = not (change or is_changed) and self._is_ignored(file, authors)
        with transaction(site.state.connection):
            if not change:
                for work in gone:
                    self._tell_of_loss(work, cause, is_clean=True)
                for work in authors:
                    is_given_up = is_changed and work not in harmed
                    fate: saved.Fate = "replaced" if is_given_up else "committed"
                    saved.set_fate(site, file, work.session, fate)
                records.drop(site, file)
                if is_ignored:
                    saved.forget(site, saved.of_file(site, file))
                return is_changed
            records.watch(site, Watched(file, stamp, now.digest))
            if is_changed:
                back = None if cause.is_foreseen else self._author_of(file, now)
                for work in (each for each in harmed if each.session != back):
                    if work in gone:
                        self._tell_of_loss(work, cause, is_clean=False)
                    else:
                        self._tell_of_change(work, cause)
                self._add_work(file, change, seen, now, cause, back)
        return is_changed

    def _is_ignored(self, file: File, authors: Sequence[Work]) -> bool:
        """Tell whether a new file only looks clean, because git has been told to ignore it."""
        return any(not each.base for each in authors) and bool(self._checkout.ignored([file]))

    def _is_own(self, work: Work, cause: Cause) -> bool:
        if work.session == NOBODY:
            return not cause.actors
        owner = self._agents.owner
        return cause.is_sure and owner(cause.actors[0]) == owner(work.session)

    def _is_gone(self, work: Work, now: Content, *, is_clean: bool) -> bool:
        """Tell whether an author's lines are neither in the file nor in a commit."""
        site, checkout = self._site, self._checkout
        if now.digest == work.digest or work.told == "lost":
            return False
        own = saved.content(site, work.digest)
        if own is None or now.data is None:
            is_kept = bool(work.digest and now.digest and not is_clean)  # Too large to compare.
        else:
            before = saved.content(site, work.before or "")
            before = checkout.object(work.file, work.base) if before is None else before
            is_kept = lines.are_kept(before, own, now.data)
        if is_kept or own is None or not is_clean:
            return not is_kept
        return not checkout.has_committed(work.file, own, work.since)

    def _others(self, work: Work, cause: Cause) -> list[str]:
        owner = self._agents.owner
        return [actor for actor in cause.actors if owner(actor) != owner(work.session)]

    def _tell_of_loss(self, work: Work, cause: Cause, *, is_clean: bool) -> None:
        site, file = self._site, work.file
        copy = saved.set_fate(site, file, work.session, "lost")
        copy_id = copy.id if copy and copy.digest == work.digest else None
        records.keep(site, [work._replace(told="lost")])
        by = cause.actors[0] if cause.is_sure else NOBODY
        notices.add(site, Notice(work.session, file, "lost", by, copy_id))
        # Agents are asked to edit a person's unfinished files all day.
        if work.session != NOBODY or is_clean:
            kind: notices.Kind = "you_lost" if cause.is_sure else "may_have_lost"
            others = self._others(work, cause)
            notices.add(site, *(Notice(each, file, kind, work.session, copy_id) for each in others))

    def _tell_of_change(self, work: Work, cause: Cause) -> None:
        others = self._others(work, cause)
        if work.session == NOBODY or work.told == "lost" or (cause.actors and not others):
            return
        by = others[0] if cause.is_sure else NOBODY
        if not work.told:
            records.keep(self._site, [work._replace(told="changed")])
            notices.add(self._site, Notice(work.session, work.file, "changed", by))
        if by and not records.work(self._site, **work.file._asdict(), session=by, told=None):
            notices.add(self._site, Notice(by, work.file, "you_changed", work.session))

    def _author_of(self, file: File, now: Content) -> str | None:
        """Find whose uncommitted version has come back, as from a stash."""
        copies = saved.of_file(self._site, file, digest=now.digest)
        return next((each.session for each in copies if each.fate != "committed"), None)

    def _add_work(
        self,
        file: File,
        change: Change,
        seen: Watched | None,
        now: Content,
        cause: Cause,
        back: str | None,
    ) -> None:
        """Save a new version, and make it the work of those who can have written it."""
        site, agents = self._site, self._agents
        known = {each.session: each for each in records.work_on(site, file)}
        if back is not None:
            cause = Cause((back,), is_sure=back != NOBODY)
            notices.withdraw(site, back, file)
        elif (change.is_merged or change.is_unmerged) and not cause.is_foreseen:
            if change.is_unmerged:  # A script may have resolved it.
                saved.save(site, file, now, NOBODY, None, "replaced")
            return
        holder = records.claimant(file, known.values(), agents, self._steps)
        earlier = saved.content(site, seen.digest) if seen else None
        for author in cause.actors or (NOBODY,):
            is_new_here = author not in known and back is None and known.keys() - {NOBODY}
            if is_new_here and earlier and now.data and lines.is_reformatted(earlier, now.data):
                saved.save(site, file, now, author, agents.name(author), "replaced")
                continue
            saved.save(site, file, now, author, agents.name(author), "current")
            first = Work(file, author, "", seen and seen.digest, change.base, time.time(), 0)
            work = known.get(author, first)
            for inherited in (each for each in known.values() if each.session != author):
                if author != NOBODY != inherited.session and self._is_own(inherited, cause):
                    work = min(work, inherited, key=lambda each: each.since)
                    saved.set_fate(site, file, inherited.session, "replaced")
                    records.drop_author(site, inherited)
            if work.told == "lost" and back is None:  # It begins anew, from what it found.
                work = first._replace(claimed=work.claimed)
            if cause.is_sure and (not holder or agents.are_kin(author, holder[0])):
                work = work._replace(claimed=time.time())
            records.keep(site, [work._replace(session=author, digest=now.digest, told=None)])
            if now.is_too_large and author not in known:
                notices.add(site, Notice(author, file, "large"))
