"""Watching one use of a tool: the look before it runs, the look after it, and what they tell."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.project.worktrees import checkout_of
from agent_mail_adapter.work import notices, records, steps, watching
from agent_mail_adapter.work.agents import Agents, end_turn, stand_back
from agent_mail_adapter.work.disk import File
from agent_mail_adapter.work.steps import Step


def begin(site: Site, key: str, tool_use: str, folders: Sequence[str]) -> None:
    """Record what is there before a tool that has passed, so that it alone causes what follows."""
    worktrees = dict.fromkeys(filter(None, (checkout_of(site, folder) for folder in folders)))
    step = steps.announced(site, key, tool_use)._replace(worktrees=tuple(worktrees))
    if not (step.files or step.taken or worktrees):
        return
    agents = Agents(site)
    with suppress(OSError, Verdict):  # The look after the tool reports what cannot be seen.
        _look_late(site, (each for each in steps.of(site) if agents.has_ended(each.session)))
        watching.save_first(site, step.files)
        seen = (each for top in worktrees for each in records.watched(site, worktree=top))
        watching.refresh(site, (each.file for each in seen))
    if step.files:
        stand_back(site, key, stands_back=False)
    steps.begin(site, step)


def end(site: Site, key: str, tool_use: str) -> dict[File, bool]:
    """Look at what a tool did. Return the agent's work from it, and whether each was judged."""
    made: dict[File, bool] = {}
    for step in steps.of(site, session=key, id=tool_use):
        try:
            changed = watching.look_after(site, step, has_result=True)
        finally:
            steps.close(site, step)
        made |= dict.fromkeys(changed, False) | dict.fromkeys(step.files, True)
    return {f: made[f] for f in made if records.work(site, **f._asdict(), session=key)}


def _look_late(site: Site, abandoned: Iterable[Step], *, may_end: bool = False) -> None:
    """Look after tools whose result has not come: declined, interrupted or killed."""
    for step in abandoned:
        with suppress(OSError, Verdict):
            watching.look_after(site, step, has_result=False)
        if not may_end:
            steps.close(site, step)


def start_turn(site: Site, key: str) -> None:
    _look_late(site, steps.of(site, session=key))
    with suppress(OSError, Verdict):
        watching.look_around(site, site.repository.top)


def stop_turn(site: Site, key: str) -> None:
    """Count an agent and its sub-agents as idle, once their last changes are recorded."""
    _look_late(site, steps.of(site, session=key))
    for member in end_turn(site, key):
        _look_late(site, steps.of(site, session=member), may_end=True)  # As in the background.


def news_of_work(site: Site, key: str) -> str:
    """Say what has become of an agent's work, and what it did to that of others."""
    agents = Agents(site)
    with suppress(OSError, Verdict):
        watching.refresh(site, records.files_of(site, agents.answered_for_by(key)))
    return notices.take(site, agents, key)
