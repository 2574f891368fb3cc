"""Finds out whether a change took away another's work, and tells those whom it concerns."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache

from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.models.wording import quoted
from agent_mail_adapter.project.git_reader import read_objects
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.work import findings, lines, notices, records, saved
from agent_mail_adapter.work.agents import NOBODY, Agents
from agent_mail_adapter.work.authors import is_own
from agent_mail_adapter.work.disk import Checkout, Content, File
from agent_mail_adapter.work.notices import Notice
from agent_mail_adapter.work.records import Work
from agent_mail_adapter.work.steps import Cause

_LOG = ("log", "--raw", "-z", "-m", "--format=", "--no-abbrev", "--no-renames")


class _CommittedVersions:
    """What git has of some work, read with a few processes for any number of files.

    What git cannot show counts as not there.
    """

    def __init__(self, local: LocalContext, checkout: Checkout, work: Sequence[Work]) -> None:
        self._local, self._checkout, self._work = local, checkout, work
        self._bases = cache(lambda top: self._objects(top, {each.base for each in work} - {""}))
        self._recent = cache(self._read_recent)

    def _place(self, file: File) -> tuple[str, str]:
        """Find the repository to ask, which for a removed checkout is the caller's."""
        repository, name = self._checkout.repository_of(file) or (self._local.repository, file.path)
        return repository.top, name

    def base(self, work: Work) -> bytes:
        """Read the committed version that an author began with."""
        return self._bases(self._place(work.file)[0]).get(work.base, b"") if work.base else b""

    def recent(self, work: Work) -> list[bytes]:
        """Read the versions of the file that branches have gained since the work began."""
        top, name = self._place(work.file)
        return self._recent(top).get(name, [])

    def _objects(self, top: str, ids: Collection[str]) -> dict[str, bytes]:
        with suppress(OSError):
            found = read_objects(self._checkout.git(top).run, list(ids)) if ids else {}
            return {id_: data for id_, data in found.items() if data is not None}
        return {}

    def _read_recent(self, top: str) -> dict[str, list[bytes]]:
        wanted = {self._place(each.file)[1] for each in self._work}
        since = f"--since=@{int(min(each.since for each in self._work)) - 60}"
        ids: dict[str, set[str]] = {}
        with suppress(OSError):
            asked = (*_LOG, "--no-show-signature", since, "--branches", "HEAD", "--")
            fields = self._checkout.git(top).fields(*asked)
            for line, name in zip(fields[::2], fields[1::2], strict=False):
                if name in wanted:
                    ids.setdefault(name, set()).add(line.split()[3])
        found = self._objects(top, set().union(*ids.values()))
        return {name: [found[id_] for id_ in own if id_ in found] for name, own in ids.items()}


class Losses:
    """Judges and reports what became of some work in one checkout."""

    def __init__(
        self, local: LocalContext, agents: Agents, checkout: Checkout, work: Sequence[Work]
    ) -> None:
        self._local, self._agents = local, agents
        self._committed = _CommittedVersions(local, checkout, work)

    def drop_ignored(self, file: File, authors: Sequence[Work]) -> None:
        """Stop watching a file that git now ignores. If its author did that, it may be a secret."""
        local = self._local
        own = records.files_of(local, (each.session for each in authors))
        with transaction(local.state.connection):
            records.drop(local, file)
            if any(os.path.basename(each.path) == ".gitignore" for each in own):
                saved.forget(local, saved.of_file(local, file))
                return
            for work in authors:
                saved.set_fate(local, file, work.session, "lost")
                notices.add(local, Notice(work.session, file, "ignored"))

    def may_harm(self, cause: Cause, work: Work, *, is_clean: bool) -> bool:
        """Tell whether a change can be against the will of some work's true author."""
        if work.is_doubtful and is_clean:
            return True
        return not is_own(self._agents, work, cause)

    def _diff(self, work: Work) -> lines.Diff | None:
        """Read what an author changed, if that was saved."""
        if (own := saved.content(self._local, work.digest)) is None:
            return None
        before = saved.content(self._local, work.before or "")
        before = self._committed.base(work) if before is None else before
        return lines.Diff(before, own, set(work.not_own))

    def is_gone(self, work: Work, earlier: str, now: Content, *, is_clean: bool) -> bool:
        """Tell whether some of an author's lines are neither in the file nor in a commit.

        After a first loss, that takes most of what was left in the version with digest `earlier`.
        """
        if now.digest == work.digest or work.harm == "lost":
            return False
        if not (diff := self._diff(work)):  # It was a deletion, or too large to compare.
            return not (work.digest and now.digest and not is_clean)
        if now.is_too_large and not is_clean:
            return False
        if not (diff.after or diff.before or work.base):  # As a sandbox's empty placeholder.
            return False
        if now.data is not None and work.was_harmed:
            had = diff.lines_left_in(saved.content(self._local, earlier) or b"")
            if 2 * diff.lines_left_in(now.data) >= max(had, 1):
                return False
        elif now.data is not None and diff.is_kept_in(now.data):
            return False
        return not (is_clean and any(map(diff.is_shown_by, self._committed.recent(work))))

    def _others(self, work: Work, cause: Cause) -> list[str]:
        owner = self._agents.owner
        return [actor for actor in cause.actors if owner(actor) != owner(work.session)]

    def tell_of_loss(self, work: Work, now: Content, cause: Cause, *, is_clean: bool) -> None:
        """Mark some work as lost, and offer its copy to the author and to whoever did it."""
        local, file, others = self._local, work.file, self._others(work, cause)
        diff = None if is_clean else self._diff(work)
        left = now.data or b""
        is_partly = diff and diff.lines_left_in(left)
        part = diff.extent_of_loss(left) if diff and is_partly else ""
        saved.set_fate(local, file, work.session, "lost")
        copies = saved.of_file(local, file, session=work.session, digest=work.digest)
        copy_id = copies[0].id if copies else None
        records.keep(local, [work._replace(harm="partly lost" if is_partly else "lost")])
        if work.session == NOBODY and not is_clean:
            return  # Agents are asked to edit a person's unfinished files all day.
        if work.is_doubtful:
            authors = {each.session: each for each in records.work_on(local, file)}
            if not is_clean and all(e in authors and not authors[e].is_doubtful for e in others):
                return  # A person or the file's known author goes on with what is likely theirs.
            others = [each for each in others if each not in authors]
        own: notices.Kind = "lost_meanwhile" if len(others) < len(cause.actors) else "lost"
        by = cause.actors[0] if cause.is_sure else NOBODY
        theirs: notices.Kind = "you_lost" if cause.is_sure else "may_have_lost"
        own = "doubtful_lost" if work.is_doubtful else own
        notices.add(
            local,
            Notice(work.session, file, own, by, copy_id, part),
            *(Notice(each, file, theirs, work.session, copy_id, part) for each in others),
        )
        self._journal(work, by, copy_id)

    def _journal(self, work: Work, by: str, copy: int | None) -> None:
        author, other, path = self._agents.name(work.session), self._agents.name(by), work.file.path
        whose = f"{author}'s uncommitted" if author and not work.is_doubtful else "Uncommitted"
        summary = (
            f"{whose} changes to {quoted(path)} in {quoted(work.file.worktree)} were overwritten "
            f"or removed{f' by {other}' if other else ''}. "
        ) + (f"`ama saved restore --id {copy}` puts them back." if copy else "No copy was saved.")
        findings.record(
            self._local, "overwritten", path, summary, agent=author, other=other, copy=copy
        )

    def tell_of_change(self, work: Work, cause: Cause) -> None:
        """Tell both agents, once, of a change that has left the author's lines in place."""
        others = self._others(work, cause)
        if work.session == NOBODY or work.is_doubtful or work.was_harmed:
            return
        if len(others) < len(cause.actors):  # Its own command may have done it.
            return
        by = others[0] if cause.is_sure else NOBODY
        if not work.harm:
            records.keep(self._local, [work._replace(harm="changed")])
            notices.add(self._local, Notice(work.session, work.file, "changed", by))
        if by and not records.work(self._local, **work.file._asdict(), session=by, harm=None):
            notices.add(self._local, Notice(by, work.file, "you_changed", work.session))
