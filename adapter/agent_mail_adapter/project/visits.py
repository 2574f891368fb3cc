"""Finding another project on the bound server, and reading it with this project's code."""

import copy
import os
from typing import TYPE_CHECKING, cast

from agent_mail_adapter.backends import archive
from agent_mail_adapter.backends.protocol import Project, lacks
from agent_mail_adapter.engine.call import Call, stands_for
from agent_mail_adapter.models.outcome import refused
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.project.addresses import Party, suffix_in
from agent_mail_adapter.storage import bindings
from agent_mail_adapter.storage.memory import Memory
from agent_mail_adapter.storage.repository import Repository, same_folder

if TYPE_CHECKING:
    from agent_mail_adapter.backends.mcp.backend import McpBackend

_FEATURE = "mail across projects"


def _spellings(call: Call, path: str) -> list[str]:
    """The keys that a path may stand for, the surest first."""
    given = path.rstrip("/") or path
    if not os.path.isdir(path) or any(b.project_key == given for b in call.bindings):
        return [given]
    repository = Repository(path)
    if repository.path != repository.top:
        return [given]
    if (bound := bindings.find(call.bindings, repository)) is None:
        return list(dict.fromkeys((given, repository.main)))
    if not same_folder(bound.storage_root, call.binding.storage_root):
        raise refused("other_server", f"{path} is bound to another storage root than this project.")
    # A plain client may have made a ledger of that very worktree.
    return list(dict.fromkeys((given, bound.project_key)))


def project_at(call: Call, path: str) -> Project:
    if path == call.binding.project_key:
        return call.roster()
    for key in _spellings(call, path):
        if key == call.binding.project_key:
            return call.roster()
        # The server answers for any key with the same slug.
        if (project := mcp_backend(call, _FEATURE).project(key)) and project.key == key:
            return project
    raise refused("unknown_project", f"The server has no project {path}.")


def parties(call: Call, addresses: tuple[str, ...]) -> list[Party]:
    """The real agent behind each address. The server would create a mistyped one."""
    projects = {"": call.roster()}

    def party(address: str) -> Party:
        name, _, path = address.partition("@")
        if path not in projects:
            projects[path] = project_at(call, path)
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
        if real := real_sender(call, named):
            call.observed.append(f"{addresses[index]} is only a stand-in for {real}.")
            found[index] = party(real)
    return found


def real_sender(call: Call, party: Party) -> str | None:
    """The address of the agent that this one stands in for."""
    if labelled := stands_for(party.project, party.name):
        return labelled
    name = party.name.removesuffix(suffix_in(party.project))
    if name and name != party.name and call.backend.capabilities.one_project_per_name:
        home = call.backend.home_of(name)
        return f"{name}@{home}" if home else None
    return None


def visit(call: Call, project: Project) -> Call:
    """This call, as if it were bound to another project. Its writes stay in its own journal."""
    if project.key == call.binding.project_key:
        return call
    same = (
        b
        for b in call.bindings
        if (b.project_key, b.fingerprint) == (project.key, project.fingerprint)
    )
    mailbox = next((b.mailbox for b in same), f"{project.key}#{project.fingerprint}")
    backend = mcp_backend(call, _FEATURE)
    backend.times_are_sound()  # What is known of the server's clock is copied too.
    call.writes  # noqa: B018 (opened before the binding changes)
    there, view = copy.copy(call), copy.copy(backend)
    there.binding = view.binding = call.binding._replace(
        project_key=project.key, slug=project.slug, fingerprint=project.fingerprint, prefix=None
    )
    there.memory = view.memory = Memory(call.database, mailbox)
    there.backend = view
    there.known_roster = there.as_last_seen(project)
    return there


def mcp_backend(call: Call, feature: str) -> "McpBackend":
    if call.binding.mode != "mcp":
        raise lacks(f"{feature} through `am`")
    return cast("McpBackend", call.backend)


def other_projects(call: Call) -> tuple[list[Project], bool]:
    """Those listed and those that only the archive shows, and whether that is known to be all."""
    known = {call.binding.slug, *(project.slug for project in call.projects())}
    archived = archive.slugs(call.binding.storage_root)
    hidden = filter(None, map(call.backend.project, sorted(archived - known)))
    others = [p for p in (*call.projects(), *hidden) if p.key != call.binding.project_key]
    return others, archived >= known
