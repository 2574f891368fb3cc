"""`ama conflicts`: shows which checkouts and branches would conflict in a merge."""

from collections.abc import Collection, Iterator, Sequence
from typing import Annotated

from pydantic import Field

from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.engine.omissions import MOST_LISTED, omitted
from agent_mail_adapter.engine.operation import Operation, WithRepository
from agent_mail_adapter.models.outcome import Fields, Outcome, Verdict, degraded, ok
from agent_mail_adapter.models.receipt import ComparedSide, ConflictSide, Lines, MergeConflict
from agent_mail_adapter.models.request import MAX_PATHS, Option, Pattern, Request
from agent_mail_adapter.models.wording import counted, encodable, listed, quoted
from agent_mail_adapter.patterns import Entry
from agent_mail_adapter.project import versions
from agent_mail_adapter.work.merges.all_conflicts import Pair, Survey
from agent_mail_adapter.work.merges.hunks import Span, excerpt
from agent_mail_adapter.work.merges.sides import Side, Sides
from agent_mail_adapter.work.merges.trial import Conflict, trial_in

_NEVER_SEEN = "Checkouts on other hosts, and changes that merge but break each other."


class ConflictsRequest(Request):
    paths: Annotated[tuple[Pattern, ...], Option(metavar="PATH", positional=True)] = Field(
        (), max_length=MAX_PATHS, description="Only these files."
    )


def _require_git(local: LocalContext) -> None:
    version = versions.of_git(local.repository.top, local.call.deadline.remaining())
    is_old = versions.is_older(version, versions.OLDEST_GIT)
    if is_old or not local.repository.common_dir:
        needs = f"that needs git {versions.OLDEST_GIT} or later"
        cause = needs if is_old else "the project is no git repository"
        summary = f"Nothing was compared, as {cause}."
        raise degraded("merge_unknown", summary, not_observed=[f"Any merge, as {cause}."])


def _narrowed(local: LocalContext, pairs: Sequence[Pair]) -> list[Pair]:
    """Keep the files that the request's patterns cover, under their old names or their new."""
    names = {conflict.path for pair in pairs for conflict in pair.conflicts}
    paths = list(names.union(*([*p.clean, *p.undecided, *p.old_names.values()] for p in pairs)))
    files = local.paths.pattern_set(Entry(local.paths.on_ledger(path)) for path in paths)
    covered = {paths[at] for pattern in local.paths.asked for at, _ in files.overlapping(pattern)}
    return [
        pair._replace(
            conflicts=[c for c in pair.conflicts if covered & {c.path, pair.old_names.get(c.path)}],
            clean=covered.intersection(pair.clean),
            undecided=covered.intersection(pair.undecided),
        )
        for pair in pairs
    ]


def _name(side: Side) -> str:
    return quoted(side.branch or side.worktree or "") + ("" if side.worktree else " as committed")


def _unknown(survey: Survey, pairs: Sequence[Pair]) -> Iterator[str]:
    """Word what git could not compare."""
    for top, cause in survey.unread.items():
        yield f"The files in {quoted(top)}, which git could not read: {quoted(cause)}."
    if paths := sorted({path for pair in pairs for path in pair.undecided}):
        files = listed(map(quoted, paths), MOST_LISTED)
        yield f"The merge of {files}, which a merge driver or a submodule's history decides."
    if failed := [pair for pair in pairs if pair.failure]:
        merges = listed(f"{_name(pair.ours)} with {_name(pair.theirs)}" for pair in failed)
        yield f"The merge of {merges}: {quoted(failed[0].failure or '')}."


def _left_out(sides: Sides) -> Iterator[str]:
    """Word what is no part of any merge for now."""
    for side in sides.checkouts:
        if side.is_merging:
            top = quoted(side.worktree or "")
            yield f"Uncommitted changes in {top}, which is in the middle of a merge or rebase."
    for top in sides.gone:
        yield f"The worktree {quoted(top)}, whose folder is gone."


def _compared(survey: Survey, pairs: Sequence[Pair]) -> dict[Side, ComparedSide]:
    """Number the sides, and list for each those that it conflicts with, or may."""
    numbers = {side: number for number, side in enumerate(survey.commits, 1)}
    conflicting = [(pair.ours, pair.theirs) for pair in pairs if pair.conflicts]
    unknown = [
        (pair.ours, pair.theirs)
        for pair in pairs
        if pair.undecided or pair.failure or {pair.ours.disk, pair.theirs.disk} & {*survey.unread}
    ]

    def partners(side: Side, among: Collection[tuple[Side, Side]]) -> tuple[int, ...]:
        return tuple(
            numbers[other] for two in among if side in two for other in two if other != side
        )

    return {
        side: ComparedSide(
            number=number,
            worktree=side.worktree and encodable(side.worktree),
            branch=side.branch and encodable(side.branch),
            commit=side.head,
            conflicts_with=partners(side, conflicting),
            unknown_with=partners(side, unknown),
        )
        for side, number in numbers.items()
    }


def _shown(
    sides: Sides, compared: dict[Side, ComparedSide], pair: Pair, conflict: Conflict
) -> MergeConflict:
    def part(side: Side, spans: Sequence[Span]) -> ConflictSide:
        return ConflictSide(
            number=compared[side].number,
            worktree=compared[side].worktree,
            branch=compared[side].branch,
            agent=None if side == sides.main else sides.author(side, conflict.path, spans)[1],
            lines=tuple(Lines(first=span.first, last=span.last) for span in spans[:MOST_LISTED]),
            text=excerpt(spans) or None,
        )

    ours = part(pair.ours, [hunk.ours for hunk in conflict.hunks])
    theirs = part(pair.theirs, [hunk.theirs for hunk in conflict.hunks])
    return MergeConflict(path=encodable(conflict.path), lines=ours.lines, sides=(ours, theirs))


def conflicts(local: LocalContext, request: ConflictsRequest) -> Verdict:
    """Merge every side with every other, without changing any repository."""
    local.call.not_observed.append(_NEVER_SEEN)
    _require_git(local)
    sides = Sides(local)
    with trial_in(local.repository, sides.repositories, local.call.deadline) as trial:
        survey = Survey(trial, sides, local.repository.top)
        pairs = list(survey.pairs())
    if request.paths:
        pairs = _narrowed(local, pairs)
    compared, unknown = _compared(survey, pairs), list(_unknown(survey, pairs))
    local.call.not_observed += [*unknown, *_left_out(sides)]
    found = [(pair, conflict) for pair in pairs for conflict in pair.conflicts]
    paths = dict.fromkeys(conflict.path for _, conflict in found)
    clean = {path for pair in pairs for path in pair.clean}
    clean = clean.difference(paths, *(pair.undecided for pair in pairs))
    rest = [encodable(conflict.path) for _, conflict in found[MOST_LISTED:]]
    fields: Fields = {
        "compared": list(compared.values()),
        "merge_conflicts": [_shown(sides, compared, *each) for each in found[:MOST_LISTED]],
        "more_merge_conflicts": omitted(rest) if rest else None,
        "clean_overlaps": [encodable(path) for path in sorted(clean)[:MOST_LISTED]] or None,
    }
    if found:
        merges = listed(f"{_name(p.ours)} with {_name(p.theirs)}" for p in pairs if p.conflicts)
        summary = f"A merge would conflict in {listed(map(quoted, paths))}: {merges}."
        return Verdict(Outcome.CONFLICT, "would_conflict", summary, **fields)
    summary = f"Compared {counted(len(compared), 'side')}, and found no merge conflict"
    summary += " in those paths" if request.paths else ""
    if unknown:
        return degraded("merge_unknown", f"{summary}, but some merges are unknown.", **fields)
    if request.paths and not clean:  # A mistyped path must not pass for a clean merge.
        summary += ": they name no file that two sides have changed"
    return ok(f"{summary}.", **fields)


CONFLICTS = Operation(
    "conflicts",
    ConflictsRequest,
    WithRepository(conflicts),
    "Show where checkouts would conflict in a merge.",
    "ama conflicts src",
    effect="read",
    agent="incidental",
    tool="default",
)
