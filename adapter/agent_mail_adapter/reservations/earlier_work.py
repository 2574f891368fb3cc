"""Finds the earlier holders of some paths, and asks git what each of them did there."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache, partial

from agent_mail_adapter.engine.server_context import ServerContext
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.patterns import literal
from agent_mail_adapter.project.history import tenures
from agent_mail_adapter.project.history.reflogs import Worktree
from agent_mail_adapter.project.history.tenures import Tenure
from agent_mail_adapter.state.repository import Repository
from agent_mail_adapter.work.merges.missing_work import Comparison, Holder, Work
from agent_mail_adapter.work.merges.sides import Sides
from agent_mail_adapter.work.merges.trial import trial_in

_MOST_PATHSPECS = 100
# Git may spell an accent otherwise, and would read these signs as wildcards.
_UNSAFE = re.compile(r"[^ -~].*|[*?\[\\].*", re.DOTALL)


def _pathspecs(context: ServerContext, starts: Collection[str]) -> list[str]:
    """Build pathspecs that narrow what git reads. They may match too much."""
    skipped = len(context.paths.on_ledger(""))
    stems = sorted({_UNSAFE.sub("", start[skipped:]) for start in starts})
    if len(stems) > _MOST_PATHSPECS:
        stems = [os.path.commonprefix(stems)]  # noqa: RUF071  # a stem may end inside a name
    magic = "top,icase" if context.paths.tree().ignore_case else "top"
    return [] if "" in stems else [f":({magic}){stem}*" for stem in stems]


def _holders(
    context: ServerContext, paths: Sequence[str], near: Iterable[tuple[Tenure, list[str]]]
) -> list[Holder]:
    """List the earlier holders whose patterns overlap the paths."""
    candidates = list(near)
    patterns = list({pattern for _, own in candidates for pattern in own})
    held, asked = context.paths.pattern_set(patterns), context.paths.pattern_set(paths)
    overlapping = {patterns[index] for path in paths for index, _ in held.overlapping(path)}

    @cache
    def over(file: str) -> list[str]:
        path = literal(context.paths.on_ledger(file))
        found = held.overlapping(path)
        return [patterns[index] for index, _ in found] if found and asked.overlapping(path) else []

    def own_over(tenure: Tenure, file: str) -> list[str]:
        return [pattern for pattern in over(file) if pattern in tenure.patterns]

    earlier = (tenure for tenure, own in candidates if not overlapping.isdisjoint(own))
    return [
        Holder(tenure, partial(own_over, tenure)) for tenure in tenures.catch_up(context, earlier)
    ]


def _grouped(holders: Iterable[Holder], key: Callable[[Worktree], str]) -> list[list[Holder]]:
    groups: dict[str, list[Holder]] = {}
    for holder in holders:
        groups.setdefault(key(holder.tenure.worktree), []).append(holder)
    return list(groups.values())


def compare(
    context: ServerContext,
    caller: Worktree,
    paths: Sequence[str],
    starts: Collection[str],
    near: Iterable[tuple[Tenure, list[str]]],
    every: Sequence[Tenure],
) -> tuple[list[Work], list[str]]:
    """Find the work that the caller lacks, and what git could not show."""
    work: list[Work] = []
    failures: list[str] = []

    def doubt(agents: Iterable[str], cause: object) -> None:
        who, why = listed(dict.fromkeys(agents)), str(cause).partition("\n")[0]
        failures.append(f"Whether your worktree has the work of {who} ({why}).")

    def ask(question: Callable[[Sequence[Holder]], list[Work]], about: Sequence[Holder]) -> None:
        try:
            work.extend(question(about))
        except OSError as error:
            doubt((holder.tenure.agent for holder in about), error)

    holders, pathspecs = _holders(context, paths, near), _pathspecs(context, starts)
    recorded = {
        id_ for tenure in (*every, *(each.tenure for each in holders)) for id_ in tenure.commits
    }
    deadline = Deadline(context.call.deadline.remaining() / 2)  # The call may have more to do.
    for in_repository in _grouped(holders, lambda worktree: worktree.common_dir):
        common_dir = in_repository[0].tenure.worktree.common_dir
        with trial_in(Repository(caller.top), [common_dir], deadline) as trial:
            comparison = Comparison(caller, common_dir, pathspecs, deadline, trial, doubt)
            ask(
                partial(comparison.committed, recorded=recorded, sides=Sides(context)),
                in_repository,
            )
            for in_worktree in _grouped(in_repository, lambda each: f"{each.git_dir}{each.stamp}"):
                ask(comparison.uncommitted, in_worktree)
    # A squash or a shared checkout can bring two holders to one commit.
    firsts: dict[object, Work] = {}
    for each in work:
        firsts.setdefault((each.file, each.agent, each.commit or each.folder), each)
    return list(firsts.values()), list(dict.fromkeys(failures))
