"""Whose work a stash has, and what became of it. No look at the files would miss that work."""

import os

from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.project.git_reader import Git
from agent_mail_adapter.work import notices, saved
from agent_mail_adapter.work.agents import NOBODY, Agents
from agent_mail_adapter.work.disk import content_of
from agent_mail_adapter.work.notices import Notice
from agent_mail_adapter.work.saved import Copy
from agent_mail_adapter.work.steps import Stashed, Step


def others_copies(local: LocalContext, agents: Agents, key: str, version: Stashed) -> list[Copy]:
    """List the copies of a stashed version, if it is others' work that is nowhere else."""
    # All worktrees share one list of stashes.
    found = saved.of_project(local, path=version.file.path, digest=version.digest)
    copies = [copy for copy in found if copy.session != NOBODY]
    if any(agents.are_related(key, copy.session) for copy in copies):
        return []
    # A stash also has a copy of whatever was staged, which stays where it is.
    if any(content_of(copy.file).digest == version.digest for copy in copies):
        return []
    return [copy for copy in copies if copy.fate != "committed"]


def tell_of_those_gone(local: LocalContext, step: Step) -> None:
    """Offer authors the work that was in a stash before a step, and no longer is."""
    agents = Agents(local)
    for top in {version.file.worktree for version in step.stashed}:
        # The same command may have removed that worktree.
        folder = top if os.path.isdir(top) else local.repository.top
        left = Git(folder, local.call.deadline).stashes()
        for version in step.stashed:
            if version.file.worktree == top and version.stash not in left:
                copies = others_copies(local, agents, step.session, version)
                saved.mark_lost(local, copies)
                gone = (Notice(c.session, c.file, "unstashed", step.session, c.id) for c in copies)
                notices.add(local, *gone)
