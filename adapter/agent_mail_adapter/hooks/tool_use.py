"""Watching one use of a tool: the look before it runs, the look after it, and what they tell."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from agent_mail_adapter.engine.local_context import LocalContext, local_context_of
from agent_mail_adapter.hooks import merge_news
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.models.wording import quoted
from agent_mail_adapter.project import tool_calls
from agent_mail_adapter.project.history import tenures
from agent_mail_adapter.project.history.reflogs import Worktree
from agent_mail_adapter.project.worktrees import checkout_of
from agent_mail_adapter.state.repository import Repository
from agent_mail_adapter.work import notices, records, steps, watching
from agent_mail_adapter.work.agents import Agents, end_turn, resume_claims
from agent_mail_adapter.work.disk import Checkout, File, by_worktree, content_of
from agent_mail_adapter.work.merges.new_conflicts import Change
from agent_mail_adapter.work.notices import Notice, untold
from agent_mail_adapter.work.steps import Step, Version


def begin(local: LocalContext, key: str, tool_use: str, folders: Sequence[str]) -> None:
    """Record what is there before a tool that has passed, so that it alone causes what follows."""
    worktrees = dict.fromkeys(filter(None, (checkout_of(local, folder) for folder in folders)))
    step = steps.announced(local, key, tool_use)._replace(worktrees=tuple(worktrees))
    if not (step.files or step.taken or worktrees):
        return
    agents = Agents(local)
    with suppress(OSError, Verdict):  # The look after the tool reports what cannot be seen.
        _look_late(local, (each for each in steps.of(local) if agents.has_ended(each.session)))
        watching.save_first(local, step.files)
        watching.refresh(local, _versions(local, step))
        heads = tuple(Checkout(top, local.call.deadline).head for top in worktrees)
        versions = tuple(map(Version._make, _versions(local, step).items()))
        step = step._replace(heads=heads, versions=versions)
    if step.files:
        resume_claims(local, key)
    steps.begin(local, step)


def _versions(local: LocalContext, step: Step) -> dict[File, str]:
    """Give the digest of each watched file that a tool can change."""
    anywhere = (each for top in step.worktrees for each in records.watched(local, worktree=top))
    named = (each for file in step.files for each in records.watched(local, **file._asdict()))
    return {each.file: each.digest for each in (*anywhere, *named)}


def end(local: LocalContext, key: str, tool_use: str) -> dict[File, bool]:
    """Look at what a tool did. Return what it wrote or committed, and whether each was judged."""
    made: dict[File, bool] = {}
    for step in steps.of(local, session=key, id=tool_use):
        try:
            seen = watching.look_after(local, step, has_result=True)
        finally:
            steps.close(local, step)
        made |= _follow(local, step, seen)
    return made


def _follow(local: LocalContext, step: Step, seen: Sequence[File]) -> dict[File, bool]:
    """Find all that a step changed, whoever looked first, and compare it with other checkouts."""
    before, now, key = dict(step.versions), _versions(local, step), step.session
    own = (each for each in records.work(local, session=key) if now.get(each.file) == each.digest)
    written = [each.file for each in own if each.digest != before.get(each.file)]
    heads = dict(zip(step.worktrees, step.heads, strict=False))
    checkouts = {top: Checkout(top, local.call.deadline) for top in heads}
    commits = {top: e.committed_since(heads[top]) for top, e in checkouts.items() if e.exists()}
    committed = [file for files in commits.values() for file in files]
    at_once = [f for f in committed if f not in before or content_of(f).digest != before[f]]
    changed = by_worktree((*seen, *written, *at_once))
    for top in dict.fromkeys((*changed, *commits)):
        checkout = checkouts.get(top) or Checkout(top, local.call.deadline)
        digests = {file.path: digest for file, digest in before.items() if file.worktree == top}
        try:
            changes = _on_branches_left(local, step, checkout, heads.get(top), digests)
            if paths := [file.path for file in changed.get(top, ())]:
                changes.append(Change(paths, heads[top] if commits.get(top) else None, digests))
            for change in changes:
                merge_news.note(local_context_of(local.call, Repository(top)), key, change)
        except (OSError, Verdict) as failure:
            cause = str(failure).partition("\n")[0]
            if checkout.exists() and untold(local.state, [f"{key} {cause}"]):
                text = f"`ama` could not compare this change with other checkouts: {quoted(cause)}"
                notices.add(local, Notice(key, File(top, ""), "merge", text=text))
    judged = set(step.files)
    return dict.fromkeys(committed, True) | {file: file in judged for file in written}


def _on_branches_left(
    local: LocalContext, step: Step, checkout: Checkout, head: str | None, digests: dict[str, str]
) -> list[Change]:
    """Record each branch that a command has committed on and left, and give what it did there."""
    if not (head and step.began and (worktree := Worktree.of(Repository(checkout.top)))):
        return []
    name, git = Agents(local).name(step.session) or "", checkout.git(checkout.top)
    changes = []
    for branch, start in tenures.note_branches_left(local, name, worktree, step.began).items():
        paths = git.names_changed(start or head, f"refs/heads/{branch}")
        changes.append(Change(paths, start or head, digests, branch))
    if changes or checkout.head != head:
        tenures.note_commits(local, name, worktree)
    return changes


def _look_late(local: LocalContext, abandoned: Iterable[Step], *, may_end: bool = False) -> None:
    """Look after tools whose result has not come: declined, interrupted or killed."""
    for step in abandoned:
        with suppress(OSError, Verdict):
            watching.look_after(local, step, has_result=False)
        if not may_end:
            steps.close(local, step)


def start_turn(local: LocalContext, key: str) -> None:
    tool_calls.note_end(local, key)
    _look_late(local, steps.of(local, session=key))
    with suppress(OSError, Verdict):
        watching.look_around(local, local.repository.top)


def stop_turn(local: LocalContext, key: str) -> None:
    """Count an agent and its sub-agents as idle, once their last changes are recorded."""
    _look_late(local, steps.of(local, session=key))
    for member in end_turn(local, key):
        tool_calls.note_end(local, member)
        _look_late(local, steps.of(local, session=member), may_end=True)  # As in the background.


def news_of_work(local: LocalContext, key: str) -> str:
    """Say what has become of an agent's work, and what it did to that of others."""
    agents = Agents(local)
    watching.try_refresh(local, records.files_of(local, agents.authors_owned_by(key)))
    return notices.take(local, agents, key)
