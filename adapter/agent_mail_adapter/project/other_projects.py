"""Other projects on the bound server: `NAME@/abs/project`, and stand-ins for their senders."""

import os
from typing import NamedTuple

from agent_mail_adapter.backends import archive
from agent_mail_adapter.backends.protocol import Project
from agent_mail_adapter.engine.server_context import ServerContext, stands_for
from agent_mail_adapter.models.names import LONGEST_NAME
from agent_mail_adapter.models.outcome import refused
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.state import bindings
from agent_mail_adapter.state.repository import Repository, same_folder


class Party(NamedTuple):
    """A registered agent, in the server's spelling."""

    name: str
    project: Project

    @property
    def address(self) -> str:
        return f"{self.name}@{self.project.key}"

    def seen_from(self, project_key: str) -> str:
        return self.name if self.project.key == project_key else self.address


def suffix_in(project: Project) -> str:
    """Give what the fork appends to a sender's name, to name its stand-in in this project."""
    return project.slug.replace("-", "")


def suffixed(name: str, project: Project) -> str:
    return (name + suffix_in(project))[:LONGEST_NAME]


def leads_elsewhere(project: Project, name: str) -> bool:
    """Tell whether mail to this name may be meant for another project."""
    return "@" in name or bool(stands_for(project, name)) or name.endswith(suffix_in(project))


def _spellings(context: ServerContext, path: str) -> list[str]:
    """List the keys that a path may stand for, the surest first."""
    given = path.rstrip("/") or path
    if not os.path.isdir(path) or any(b.project_key == given for b in context.bindings):
        return [given]
    repository = Repository(path)
    if repository.path != repository.top:
        return [given]
    if (bound := bindings.find(context.bindings, repository)) is None:
        return list(dict.fromkeys((given, repository.main)))
    if not same_folder(bound.storage_root, context.binding.storage_root):
        raise refused("other_server", f"{path} is bound to another storage root than this project.")
    # A plain client may have made a ledger of that very worktree.
    return list(dict.fromkeys((given, bound.project_key)))


def project_at(context: ServerContext, path: str) -> Project:
    if path == context.binding.project_key:
        return context.roster()
    for key in _spellings(context, path):
        if key == context.binding.project_key:
            return context.roster()
        # The server answers for any key with the same slug.
        if (project := context.backend.other_projects().project(key)) and project.key == key:
            return project
    raise refused("unknown_project", f"The server has no project {path}.")


def parties(context: ServerContext, addresses: tuple[str, ...]) -> list[Party]:
    """Find the real agent behind each address. The server would create a mistyped one."""
    projects = {"": context.roster()}

    def party(address: str) -> Party:
        name, _, path = address.partition("@")
        if path not in projects:
            projects[path] = project_at(context, path)
        project = projects[path]
        if agent := project.agent(name):
            return Party(agent.name, project)
        raise refused(
            "unknown_recipient",
            f"{name} is not registered in {project.key}, so nothing was sent; that project has "
            f"{listed((agent.name for agent in project.agents), 10) or 'no agents'}.",
        )

    found = [party(address) for address in addresses]
    for index, named in enumerate(found):
        if real := real_sender(context, named):
            context.call.observed.append(f"{addresses[index]} is only a stand-in for {real}.")
            found[index] = party(real)
    return found


def real_sender(context: ServerContext, party: Party) -> str | None:
    """Find the address of the agent that this one stands in for."""
    if labelled := stands_for(party.project, party.name):
        return labelled
    name = party.name.removesuffix(suffix_in(party.project))
    if name and name != party.name and context.backend.capabilities.one_project_per_name:
        home = context.backend.home_of(name)
        return f"{name}@{home}" if home else None
    return None


def other_projects(context: ServerContext) -> tuple[list[Project], bool]:
    """List the other projects, also those that only the archive shows, and tell if that is all."""
    known = {context.binding.slug, *(project.slug for project in context.projects())}
    archived = archive.slugs(context.binding.storage_root)
    hidden = archive.unlisted(context.backend, {slug: slug for slug in archived}, known).values()
    others = [p for p in (*context.projects(), *hidden) if p.key != context.binding.project_key]
    return others, archived >= known
