"""Decides whose work a new version of a file is, and saves it."""

import time

from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.work import findings, lines, notices, records, saved
from agent_mail_adapter.work.agents import NOBODY, Agents
from agent_mail_adapter.work.disk import Content, File, Status
from agent_mail_adapter.work.notices import Notice
from agent_mail_adapter.work.records import Watched, Work
from agent_mail_adapter.work.saved import Copy
from agent_mail_adapter.work.steps import Cause, OpenSteps


def is_own(agents: Agents, work: Work, cause: Cause) -> bool:
    """Tell whether a change was made by some work's author, or by its heir."""
    if work.session == NOBODY:
        return not cause.actors
    owner = agents.owner
    return cause.is_sure and owner(cause.actors[0]) == owner(work.session)


def _comes_back(local: LocalContext, file: File, now: Content, cause: Cause) -> Copy | None:
    """Find the version that has come back, as from a stash or by `git reset --soft`."""
    copies = () if cause.is_foreseen else saved.of_file(local, file, digest=now.digest)
    return next((c for c in copies if c.fate != "committed" or not cause.actors), None)


def add_work(
    local: LocalContext,
    steps: OpenSteps,
    file: File,
    status: Status,
    seen: Watched | None,
    now: Content,
    cause: Cause,
) -> None:
    """Save a new version, and make it the work of those who can have written it."""
    agents = steps.agents
    known = {each.session: each for each in records.work_on(local, file)}
    if back := _comes_back(local, file, now, cause):
        cause = Cause((back.session,), is_sure=back.session != NOBODY)
        notices.withdraw(local, back.session, back.id)
        if back.fate == "lost":
            summary, author = f"Saved copy {back.id} is back in place.", agents.name(back.session)
            findings.record(local, "recovered", file.path, summary, agent=author, copy=back.id)
    elif (status.is_merged or status.is_unmerged) and not cause.is_foreseen:
        if status.is_unmerged:  # A script may have resolved it.
            saved.save(local, file, now, NOBODY, None, "replaced")
        return
    claimant = records.claimant(file, known.values(), agents, steps)
    earlier = saved.content(local, seen.digest) if seen else None
    may_be_formatting = not (back or cause.is_foreseen) and known.keys() - {NOBODY}
    is_formatting = (
        may_be_formatting and earlier and now.data and lines.is_reformatted(earlier, now.data)
    )
    # Of several agents whose commands ran, those that work on the file are the likely ones.
    likely = [each for each in cause.actors if each in known and not known[each].is_doubtful]
    for author in cause.actors or (NOBODY,):
        if is_formatting and author not in known:
            saved.save(local, file, now, author, agents.name(author), "replaced")
            continue
        saved.save(local, file, now, author, agents.name(author), "current")
        first = Work(file, author, "", seen and seen.digest, status.base, time.time(), 0)
        work = known.get(author, first)
        for inherited in (each for each in known.values() if each.session != author):
            if author != NOBODY != inherited.session and is_own(agents, inherited, cause):
                work = min(work, inherited, key=lambda each: each.since)
                saved.set_fate(local, file, inherited.session, "replaced")
                records.drop_author(local, inherited)
        if work.harm == "lost" and not back:  # It begins anew, from what it found.
            work = first._replace(claimed=work.claimed)
        elif earlier and seen and work.digest != seen.digest and not back:
            others_lines = lines.added(saved.content(local, work.digest) or earlier, earlier)
            work = work._replace(not_own=tuple({*work.not_own, *others_lines}))
        if cause.is_sure and (not claimant or agents.are_related(author, claimant[0])):
            work = work._replace(claimed=time.time())
        is_doubtful = author != NOBODY and not (cause.is_sure or author in likely)
        work = work._replace(session=author, digest=now.digest, harm=None)
        records.keep(local, [work._replace(is_doubtful=is_doubtful)])
        if now.is_too_large and author not in known:
            notices.add(local, Notice(author, file, "large"))
