"""Finding another project on the bound server, and reading it with this project's code."""

import os
from typing import TYPE_CHECKING, cast

from agent_mail_adapter.backends import archive
from agent_mail_adapter.backends.protocol import Project, lacks
from agent_mail_adapter.engine.visit import Visit, stands_for
from agent_mail_adapter.models.outcome import refused
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.project.addresses import Party, suffix_in
from agent_mail_adapter.storage import bindings
from agent_mail_adapter.storage.repository import Repository, same_folder

if TYPE_CHECKING:
    from agent_mail_adapter.backends.mcp.backend import McpBackend

_FEATURE = "mail across projects"


def _spellings(visit: Visit, path: str) -> list[str]:
    """The keys that a path may stand for, the surest first."""
    given = path.rstrip("/") or path
    if not os.path.isdir(path) or any(b.project_key == given for b in visit.bindings):
        return [given]
    repository = Repository(path)
    if repository.path != repository.top:
        return [given]
    if (bound := bindings.find(visit.bindings, repository)) is None:
        return list(dict.fromkeys((given, repository.main)))
    if not same_folder(bound.storage_root, visit.binding.storage_root):
        raise refused("other_server", f"{path} is bound to another storage root than this project.")
    # A plain client may have made a ledger of that very worktree.
    return list(dict.fromkeys((given, bound.project_key)))


def project_at(visit: Visit, path: str) -> Project:
    if path == visit.binding.project_key:
        return visit.roster()
    for key in _spellings(visit, path):
        if key == visit.binding.project_key:
            return visit.roster()
        # The server answers for any key with the same slug.
        if (project := mcp_backend(visit, _FEATURE).project(key)) and project.key == key:
            return project
    raise refused("unknown_project", f"The server has no project {path}.")


def parties(visit: Visit, addresses: tuple[str, ...]) -> list[Party]:
    """The real agent behind each address. The server would create a mistyped one."""
    projects = {"": visit.roster()}

    def party(address: str) -> Party:
        name, _, path = address.partition("@")
        if path not in projects:
            projects[path] = project_at(visit, path)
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
        if real := real_sender(visit, named):
            visit.call.observed.append(f"{addresses[index]} is only a stand-in for {real}.")
            found[index] = party(real)
    return found


def real_sender(visit: Visit, party: Party) -> str | None:
    """The address of the agent that this one stands in for."""
    if labelled := stands_for(party.project, party.name):
        return labelled
    name = party.name.removesuffix(suffix_in(party.project))
    if name and name != party.name and visit.backend.capabilities.one_project_per_name:
        home = visit.backend.home_of(name)
        return f"{name}@{home}" if home else None
    return None


def mcp_backend(visit: Visit, feature: str) -> "McpBackend":
    if visit.binding.mode != "mcp":
        raise lacks(f"{feature} through `am`")
    return cast("McpBackend", visit.backend)


def other_projects(visit: Visit) -> tuple[list[Project], bool]:
    """Those listed and those that only the archive shows, and whether that is known to be all."""
    known = {visit.binding.slug, *(project.slug for project in visit.projects())}
    archived = archive.slugs(visit.binding.storage_root)
    hidden = filter(None, map(visit.backend.project, sorted(archived - known)))
    others = [p for p in (*visit.projects(), *hidden) if p.key != visit.binding.project_key]
    return others, archived >= known
