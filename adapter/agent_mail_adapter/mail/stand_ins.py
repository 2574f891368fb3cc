"""The agent that a send makes in the other project, to be its sender there.

The server does not tell it from a real agent, so the adapter labels it. The label lets any host
answer the real sender, and tells an earlier stand-in from a namesake that a send would overwrite.
"""

from agent_mail_adapter.backends.protocol import Profile, Project
from agent_mail_adapter.engine.call import STAND_IN, Call, stands_for
from agent_mail_adapter.models.outcome import Verdict, refused
from agent_mail_adapter.project.addresses import Party, suffixed
from agent_mail_adapter.project.visits import visit
from agent_mail_adapter.reservations.promises import keep_promises

_UNLABELLED = "unlabelled_stand_in"


def name_in(call: Call, sender: str, project: Project) -> str:
    """The name that this project's sender has in the given project."""
    is_renamed = (
        project.key != call.binding.project_key and call.backend.capabilities.renames_stand_ins
    )
    return suffixed(sender, project) if is_renamed else sender


def _copied(agent: Profile) -> list[str]:
    return [agent.program, agent.model, agent.task]


def is_for(call: Call, sender: str, project: Project) -> bool:
    """Whether the agent under this sender's name there is its stand-in, and nobody else."""
    name = name_in(call, sender, project)
    agent = project.agent(name)
    return agent is not None and (
        stands_for(project, name) == Party(sender, call.roster()).address
        or name != sender
        or call.memory.get(_UNLABELLED, Party(sender, project).address) == _copied(agent)
    )


def prepare(call: Call, projects: list[Project]) -> None:
    """Refuse to overwrite a namesake, and note the stand-ins that are about to lose their label."""
    me = call.me()
    for project in projects:
        keep_promises(visit(call, project))
        if project.agent(name_in(call, me.name, project)) and not is_for(call, me.name, project):
            raise refused(
                "namesake",
                f"{project.key} has its own {me.name}, whom the server would overwrite and show as "
                "the sender, so nothing was sent; write under another name.",
            )
    call.memory.update(_UNLABELLED, {Party(me.name, p).address: _copied(me) for p in projects})


def label(call: Call, sender: str, project_key: str) -> None:
    """A failure here is reported, but does not change what became of the message."""
    noted, address = f"{sender}@{project_key}", Party(sender, call.roster()).address
    if not call.memory.get(_UNLABELLED, noted):
        return
    try:
        project = call.backend.project(project_key)
        agent = project and project.agent(name_in(call, sender, project))
        if not (project and agent and is_for(call, sender, project)):
            return
        if not stands_for(project, agent.name):
            with call.writing("label", {"stand_in": agent.name, "in": project_key}):
                there = visit(call, project).backend
                there.register(agent.name, STAND_IN, agent.model, address, agent.attachments)
        call.memory.set(_UNLABELLED, None, noted)
        call.observed.append(f"In {project_key}, the stand-in {agent.name} leads to {address}.")
    except Verdict as failure:
        call.not_observed.append(
            f"That the stand-in in {project_key} is labelled; replies must name {address}. "
            f"{failure.summary}"
        )
