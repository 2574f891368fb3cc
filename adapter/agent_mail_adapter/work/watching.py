"""Looks at files, and brings the record of `records.py` up to date with what really changed.

Whoever looks first records a change, under the name of the agent whose step can have made it.
Lookers take turns in each checkout.
"""

import os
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
from agent_mail_adapter.work.history import History
from agent_mail_adapter.work.notices import MOST_NEW_FILES, Notice
from agent_mail_adapter.work.records import Watched, Work
from agent_mail_adapter.work.saved import Copy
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
        due = [
            file
            for file, seen in watched.items()
            if not seen.stamp or seen.stamp != stamps[file] or file not in changes
        ]
        work = [each for file in due for each in records.work_on(site, file)]
        self._history = History(checkout, site.repository, work)
        # A new file only looks clean once git has been told to ignore it.
        new = {each.file for each in work if not each.base and each.file not in changes}
        self._ignored = checkout.ignored(file for file in new if os.path.lexists(file.absolute))
        causes = {
            file: self._cause(file, changes.get(file), is_watched=file in watched)
            for file in (*due, *(file for file in changes if file not in watched))
        }
        if not saves_all:
            causes = self._worth_watching(causes, changes, watched)
        found = []
        # New work comes first, should time run out.
        for file, cause in sorted(causes.items(), key=lambda pair: pair[0] not in changes):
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
            self._let_go(file, authors)
            return False
        harmed = [each for each in authors if is_changed and self._harms(cause, each, change)]
        gone = {each for each in harmed if self._is_gone(each, now, is_clean=not change)}
        with transaction(site.state.connection):
            for work in gone:
                self._tell_of_loss(work, now, cause, is_clean=not change)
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
                    self._tell_of_change(work, cause)
            self._add_work(file, change, seen, now, cause)
        return True

    def _let_go(self, file: File, authors: Sequence[Work]) -> None:
        """Stop watching a file that git now ignores. If its author did that, it may be a secret."""
        site = self._site
        own = records.files_of(site, (each.session for each in authors))
        with transaction(site.state.connection):
            records.drop(site, file)
            if any(os.path.basename(each.path) == ".gitignore" for each in own):
                saved.forget(site, saved.of_file(site, file))
                return
            for work in authors:
                saved.set_fate(site, file, work.session, "lost")
                notices.add(site, Notice(work.session, file, "ignored"))

    def _harms(self, cause: Cause, work: Work, change: Change | None) -> bool:
        """Tell whether a change can be against the will of some work's true author."""
        if work.is_doubtful and not change:
            return True
        return not self._is_own(work, cause)

    def _is_own(self, work: Work, cause: Cause) -> bool:
        if work.session == NOBODY:
            return not cause.actors
        owner = self._agents.owner
        return cause.is_sure and owner(cause.actors[0]) == owner(work.session)

    def _change(self, work: Work) -> lines.Change | None:
        """Read what an author changed, if that was saved."""
        if (own := saved.content(self._site, work.digest)) is None:
            return None
        before = saved.content(self._site, work.before or "")
        before = self._history.base(work) if before is None else before
        return lines.Change(before, own, set(work.not_own))

    def _is_gone(self, work: Work, now: Content, *, is_clean: bool) -> bool:
        """Tell whether some of an author's lines are neither in the file nor in a commit."""
        if now.digest == work.digest or work.told == "lost" or (work.was_harmed and not is_clean):
            return False
        if not (change := self._change(work)):  # It was a deletion, or too large to compare.
            return not (work.digest and now.digest and not is_clean)
        if now.is_too_large and not is_clean:
            return False
        is_kept = change.has_a_line_in if work.was_harmed else change.is_kept_in
        if now.data is not None and is_kept(now.data):
            return False
        return not (is_clean and any(map(change.is_shown_by, self._history.committed(work))))

    def _others(self, work: Work, cause: Cause) -> list[str]:
        owner = self._agents.owner
        return [actor for actor in cause.actors if owner(actor) != owner(work.session)]

    def _tell_of_loss(self, work: Work, now: Content, cause: Cause, *, is_clean: bool) -> None:
        site, file, others = self._site, work.file, self._others(work, cause)
        change = None if is_clean else self._change(work)
        is_partly = change and change.has_a_line_in(now.data or b"")
        saved.set_fate(site, file, work.session, "lost")
        copies = saved.of_file(site, file, session=work.session, digest=work.digest)
        copy_id = copies[0].id if copies else None
        records.keep(site, [work._replace(told="partly lost" if is_partly else "lost")])
        if work.session == NOBODY and not is_clean:
            return  # Agents are asked to edit a person's unfinished files all day.
        if work.is_doubtful:
            authors = {each.session: each for each in records.work_on(site, file)}
            if not is_clean and all(e in authors and not authors[e].is_doubtful for e in others):
                return  # A person or the file's known author goes on with what is likely theirs.
            others = [each for each in others if each not in authors]
        own: notices.Kind = "lost_meanwhile" if len(others) < len(cause.actors) else "lost"
        by = cause.actors[0] if cause.is_sure else NOBODY
        theirs: notices.Kind = "you_lost" if cause.is_sure else "may_have_lost"
        notices.add(
            site,
            Notice(work.session, file, "doubtful_lost" if work.is_doubtful else own, by, copy_id),
            *(Notice(each, file, theirs, work.session, copy_id) for each in others),
        )

    def _tell_of_change(self, work: Work, cause: Cause) -> None:
        others = self._others(work, cause)
        if work.session == NOBODY or work.is_doubtful or work.was_harmed:
            return
        if len(others) < len(cause.actors):  # Its own command may have done it.
            return
        by = others[0] if cause.is_sure else NOBODY
        if not work.told:
            records.keep(self._site, [work._replace(told="changed")])
            notices.add(self._site, Notice(work.session, work.file, "changed", by))
        if by and not records.work(self._site, **work.file._asdict(), session=by, told=None):
            notices.add(self._site, Notice(by, work.file, "you_changed", work.session))

    def _comes_back(self, file: File, now: Content, cause: Cause) -> Copy | None:
        """Find the version that has come back, as from a stash or by `git reset --soft`."""
        copies = () if cause.is_foreseen else saved.of_file(self._site, file, digest=now.digest)
        return next((c for c in copies if c.fate != "committed" or not cause.actors), None)

    def _add_work(
        self, file: File, change: Change, seen: Watched | None, now: Content, cause: Cause
    ) -> None:
        """Save a new version, and make it the work of those who can have written it."""
        site, agents = self._site, self._agents
        known = {each.session: each for each in records.work_on(site, file)}
        if back := self._comes_back(file, now, cause):
            cause = Cause((back.session,), is_sure=back.session != NOBODY)
            notices.withdraw(site, back.session, back.id)
        elif (change.is_merged or change.is_unmerged) and not cause.is_foreseen:
            if change.is_unmerged:  # A script may have resolved it.
                saved.save(site, file, now, NOBODY, None, "replaced")
            return
        holder = records.claimant(file, known.values(), agents, self._steps)
        earlier = saved.content(site, seen.digest) if seen else None
        may_be_formatting = not (back or cause.is_foreseen) and known.keys() - {NOBODY}
        is_formatting = (
            may_be_formatting and earlier and now.data and lines.is_reformatted(earlier, now.data)
        )
        # Of several agents whose commands ran, those that work on the file are the likely ones.
        likely = [each for each in cause.actors if each in known and not known[each].is_doubtful]
        for author in cause.actors or (NOBODY,):
            if is_formatting and author not in known:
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
            if work.told == "lost" and not back:  # It begins anew, from what it found.
                work = first._replace(claimed=work.claimed)
            elif earlier and seen and work.digest != seen.digest and not back:
                others_lines = lines.added(saved.content(site, work.digest) or earlier, earlier)
                work = work._replace(not_own=tuple({*work.not_own, *others_lines}))
            if cause.is_sure and (not holder or agents.are_kin(author, holder[0])):
                work = work._replace(claimed=time.time())
            is_doubtful = author != NOBODY and not (cause.is_sure or author in likely)
            work = work._replace(session=author, digest=now.digest, told=None)
            records.keep(site, [work._replace(is_doubtful=is_doubtful)])
            if now.is_too_large and author not in known:
                notices.add(site, Notice(author, file, "large"))
