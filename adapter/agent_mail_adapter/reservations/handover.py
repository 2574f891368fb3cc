"""Notes who holds a path, and tells the next holder what its worktree lacks of that work."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from agent_mail_adapter.backends.protocol import Reservation
from agent_mail_adapter.engine.omissions import MOST_LISTED
from agent_mail_adapter.engine.server_context import ServerContext
from agent_mail_adapter.models.outcome import Fields, Verdict, degraded, refused
from agent_mail_adapter.models.wording import listed, printable, quoted
from agent_mail_adapter.project.history import tenures
from agent_mail_adapter.project.history.reflogs import Worktree
from agent_mail_adapter.project.history.tenures import Tenure
from agent_mail_adapter.project.worktrees import workplace_of

if TYPE_CHECKING:
    from agent_mail_adapter.work.merges.missing_work import Work


class Finding(NamedTuple):
    """The work that a worktree lacks, and what git could not show."""

    work: Sequence["Work"] = ()
    failures: Sequence[str] = ()


def _starts(context: ServerContext, paths: Iterable[str]) -> dict[str, list[str]]:
    from agent_mail_adapter.patterns import starts_of

    return {path: starts_of(path, context.paths.tree()) for path in paths}


def _worktree(context: ServerContext) -> Worktree | None:
    return Worktree.of(workplace_of(context, context.call.agent))


def note(context: ServerContext, patterns: Iterable[str]) -> None:
    """Note that the caller holds these patterns, or is about to: it may be killed first."""
    try:
        if (worktree := _worktree(context)) and (starts := _starts(context, patterns)):
            tenures.note(context, context.call.agent or "", worktree, starts)
    except OSError as error:
        context.call.not_observed.append(f"Your commits, for the next holder to hear of ({error}).")


def note_release(context: ServerContext, reservations: Sequence[Reservation]) -> None:
    """Note the holder's commits now, as its worktree and reflogs are often removed next."""
    ended = (
        tenure
        for tenure in tenures.load(context)
        if any(each.of(tenure.agent) and each.path in tenure.patterns for each in reservations)
    )
    with suppress(OSError):  # It must not hold up a release, and the next holder is told of it.
        tenures.catch_up(context, ended, held=True)


def _elsewhere(context: ServerContext, caller: Worktree, every: Sequence[Tenure]) -> list[Tenure]:
    """List the tenures in other worktrees, or on other branches if there are worktrees."""
    has_others = os.path.isdir(os.path.join(caller.common_dir, "worktrees"))
    branch = caller.branch()
    return [
        tenure
        for tenure in every
        if tenure.prefix == context.binding.prefix
        and (not tenure.worktree.is_same(caller) or (has_others and tenure.branch != branch))
    ]


def find(context: ServerContext, paths: Sequence[str]) -> Finding:
    """Find what earlier holders did on these paths, and the caller's worktree lacks."""
    try:
        return _find(context, paths)
    except OSError as error:
        return Finding(failures=[f"Whether your worktree has earlier holders' work ({error})."])


def _find(context: ServerContext, paths: Sequence[str]) -> Finding:
    if not paths or not (caller := _worktree(context)):
        return Finding()
    every = tenures.load(context)
    if not (others := _elsewhere(context, caller, every)):
        return Finding()
    starts = {start for each in _starts(context, paths).values() for start in each}
    is_near = tenures.near_to(starts)
    if not (near := [(tenure, found) for tenure in others if (found := tenure.near(is_near))]):
        return Finding()
    from agent_mail_adapter.reservations.earlier_work import compare

    return Finding(*compare(context, caller, paths, starts, near, every))


def _entries(context: ServerContext, work: Sequence["Work"]) -> list[Any]:
    """List the work for a receipt. If cut, it names each agent and as many commits as fit."""
    files, commits = Counter[object](), Counter[str]()
    ranks: list[tuple[int, int, int]] = []
    rank_of: dict[object, int] = {}
    for each in work:
        piece = (each.agent, each.commit)
        if piece not in rank_of:
            rank_of[piece] = commits[each.agent]
            commits[each.agent] += 1
        ranks.append((files[piece], rank_of[piece], len(ranks)))
        files[piece] += 1
    return [
        _entry(context, work[at]) for at in sorted(at for *_, at in sorted(ranks)[:MOST_LISTED])
    ]


def _entry(context: ServerContext, work: "Work") -> dict[str, Any]:
    facts = {
        "path": _shown(context.paths.on_ledger(work.file)),
        "agent": work.agent,
        "commit": work.commit,
        "branch": work.branch and _shown(work.branch),
        "uncommitted": work.commit is None,
        "worktree": work.folder and _shown(work.folder),
    }
    return {name: value for name, value in facts.items() if value is not None}


def _shown(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")


def _sentence(work: Sequence["Work"]) -> str:
    pieces: dict[str, list[str]] = {}
    for each in work:
        where = f"commit {each.commit[:12]}" if each.commit else "uncommitted"
        where += f" on {quoted(each.branch)}" if each.commit and each.branch else ""
        where += f" in {quoted(each.folder)}" if each.folder else ""
        pieces.setdefault(f"{each.agent}'s work on {{}} ({where})", []).append(quoted(each.file))
    told = (piece.replace("{}", listed(files, 3), 1) for piece, files in pieces.items())
    return f"Your worktree lacks {listed(told, 3)}"


def _fields(context: ServerContext, finding: Finding) -> Fields:
    fields: Fields = {}
    if finding.work:
        fields |= {"behind": _entries(context, finding.work), "behind_count": len(finding.work)}
    context.call.not_observed += map(printable, finding.failures)
    return fields


def stop_if_behind(context: ServerContext, paths: Sequence[str]) -> None:
    """Raise unless the caller's worktree is seen to lack nothing."""
    finding = find(context, paths)
    fields = _fields(context, finding)
    if finding.work:
        raise refused("behind", f"{_sentence(finding.work)}, so nothing was changed.", **fields)
    if finding.failures:
        summary = "Git could not show whether your worktree is behind, so nothing was changed."
        raise degraded("behind_unknown", summary)


def add_to_verdict(context: ServerContext, finding: Finding, verdict: Verdict) -> Verdict:
    """Add to the verdict what the caller's worktree lacks."""
    verdict.fields |= _fields(context, finding)
    if finding.work:
        verdict.summary += f" {_sentence(finding.work)}."
    if finding.failures:
        verdict.summary += " Git could not show all that your worktree may lack."
        verdict.code = verdict.code or "behind_unknown"
    return verdict
