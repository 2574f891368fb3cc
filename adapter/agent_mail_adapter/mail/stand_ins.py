"""Labels a stand-in: the agent that a send makes in the other project, as its sender there.

The server does not tell it from a real agent. The label lets any host answer the real sender, and
tells an earlier stand-in from a namesake that a send would overwrite.
"""

from dataclasses import dataclass
from typing import NamedTuple

from agent_mail_adapter.backends.protocol import Profile, Project
from agent_mail_adapter.engine.server_context import STAND_IN, ServerContext, stands_for
from agent_mail_adapter.engine.write_log import Intent
from agent_mail_adapter.models.outcome import Verdict, refused
from agent_mail_adapter.project.other_projects import Party, project_at, suffixed
from agent_mail_adapter.reservations.idle_sweep import keep_holders_active
from agent_mail_adapter.state.tables import Table
from agent_mail_adapter.state.writes import Write


class _Unlabelled(NamedTuple):
    """A stand-in that still has the profile which the server copied from its sender."""

    address: str
    program: str
    model: str
    task: str


_UNLABELLED = Table("unlabelled_stand_ins", _Unlabelled)


def name_in(context: ServerContext, sender: str, project: Project) -> str:
    """Return the name that this project's sender has in the given project."""
    is_renamed = (
        project.key != context.binding.project_key
        and context.backend.capabilities.renames_stand_ins
    )
    return suffixed(sender, project) if is_renamed else sender


def _copied(party: Party, agent: Profile) -> _Unlabelled:
    return _Unlabelled(party.address, agent.program, agent.model, agent.task)


def is_for(context: ServerContext, sender: str, project: Project) -> bool:
    """Say whether the agent under this sender's name there is its stand-in, and nobody else."""
    name = name_in(context, sender, project)
    agent = project.agent(name)
    return agent is not None and (
        stands_for(project, name) == Party(sender, context.roster()).address
        or name != sender
        or bool(context.state[_UNLABELLED].get(**_copied(Party(sender, project), agent)._asdict()))
    )


def prepare(context: ServerContext, projects: list[Project]) -> None:
    """Refuse to overwrite a namesake, and note the stand-ins that are about to lose their label."""
    me = context.me()
    for project in projects:
        keep_holders_active(context.elsewhere(project))
        if project.agent(name_in(context, me.name, project)) and not is_for(
            context, me.name, project
        ):
            raise refused(
                "namesake",
                f"{project.key} has its own {me.name}, whom the server would overwrite and show as "
                "the sender, so nothing was sent; register a new name of your own.",
            )
    context.state[_UNLABELLED].put_all(_copied(Party(me.name, each), me) for each in projects)


@dataclass
class Label(Intent[ServerContext]):
    operation = "label"
    doubled_by = ()
    lapses = "when_overdue"

    stand_in: str
    in_: str

    def landed(self, context: ServerContext, write: Write) -> bool:
        return stands_for(project_at(context, self.in_), self.stand_in) is not None

    def replaces(self, earlier: "Label") -> bool:
        return earlier == self


def label(context: ServerContext, sender: str, project_key: str) -> None:
    """Label the sender's stand-in. A failure is reported, and does not fail the send."""
    noted, address = f"{sender}@{project_key}", Party(sender, context.roster()).address
    if not context.state[_UNLABELLED].get(address=noted):
        return
    try:
        project = context.backend.project(project_key)
        agent = project and project.agent(name_in(context, sender, project))
        if not (project and agent and is_for(context, sender, project)):
            return
        if not stands_for(project, agent.name):
            with context.writing(Label(agent.name, project_key)):
                there = context.elsewhere(project).backend
                there.register(agent.name, STAND_IN, agent.model, address, agent.attachments)
        context.state[_UNLABELLED].delete(address=noted)
        context.call.observed.append(
            f"In {project_key}, the stand-in {agent.name} leads to {address}."
        )
    except Verdict as failure:
        context.call.not_observed.append(
            f"That the stand-in in {project_key} is labelled; replies must name {address}. "
            f"{failure.summary}"
        )
