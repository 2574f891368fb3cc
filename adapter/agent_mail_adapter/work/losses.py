"""Whether a change took away another's work, and who is to hear of it."""

import os
from collections.abc import Sequence

from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.models.wording import quoted
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.work import findings, lines, notices, records, saved
from agent_mail_adapter.work.agents import NOBODY, Agents
from agent_mail_adapter.work.authors import is_own
from agent_mail_adapter.work.disk import Change, Content, File
from agent_mail_adapter.work.history import History
from agent_mail_adapter.work.notices import Notice
from agent_mail_adapter.work.records import Work
from agent_mail_adapter.work.steps import Cause


class Losses:
    def __init__(self, site: Site, agents: Agents, history: History) -> None:
        self._site, self._agents, self._history = site, agents, history

    def let_go(self, file: File, authors: Sequence[Work]) -> None:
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

    def harms(self, cause: Cause, work: Work, change: Change | None) -> bool:
        """Tell whether a change can be against the will of some work's true author."""
        if work.is_doubtful and not change:
            return True
        return not is_own(self._agents, work, cause)

    def _change(self, work: Work) -> lines.Change | None:
        """Read what an author changed, if that was saved."""
        if (own := saved.content(self._site, work.digest)) is None:
            return None
        before = saved.content(self._site, work.before or "")
        before = self._history.base(work) if before is None else before
        return lines.Change(before, own, set(work.not_own))

    def is_gone(self, work: Work, now: Content, *, is_clean: bool) -> bool:
        """Tell whether some of an author's lines are neither in the file nor in a commit."""
        if now.digest == work.digest or work.harm == "lost" or (work.was_harmed and not is_clean):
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

    def tell_of_loss(self, work: Work, now: Content, cause: Cause, *, is_clean: bool) -> None:
        site, file, others = self._site, work.file, self._others(work, cause)
        change = None if is_clean else self._change(work)
        is_partly = change and change.has_a_line_in(now.data or b"")
        saved.set_fate(site, file, work.session, "lost")
        copies = saved.of_file(site, file, session=work.session, digest=work.digest)
        copy_id = copies[0].id if copies else None
        records.keep(site, [work._replace(harm="partly lost" if is_partly else "lost")])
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
        self._journal(work, by, copy_id)

    def _journal(self, work: Work, by: str, copy: int | None) -> None:
        author, other, path = self._agents.name(work.session), self._agents.name(by), work.file.path
        whose = f"{author}'s uncommitted" if author and not work.is_doubtful else "Uncommitted"
        summary = (
            f"{whose} changes to {quoted(path)} in {quoted(work.file.worktree)} were overwritten "
            f"or removed{f' by {other}' if other else ''}. "
        ) + (f"`ama saved restore --id {copy}` puts them back." if copy else "No copy was saved.")
        findings.record(
            self._site, "overwritten", path, summary, agent=author, other=other, copy=copy
        )

    def tell_of_change(self, work: Work, cause: Cause) -> None:
        others = self._others(work, cause)
        if work.session == NOBODY or work.is_doubtful or work.was_harmed:
            return
        if len(others) < len(cause.actors):  # Its own command may have done it.
            return
        by = others[0] if cause.is_sure else NOBODY
        if not work.harm:
            records.keep(self._site, [work._replace(harm="changed")])
            notices.add(self._site, Notice(work.session, work.file, "changed", by))
        if by and not records.work(self._site, **work.file._asdict(), session=by, harm=None):
            notices.add(self._site, Notice(by, work.file, "you_changed", work.session))
