"""A bound repository, as this host knows it. Finding one asks no server."""

import os
from typing import TYPE_CHECKING

from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.paths import Paths
from agent_mail_adapter.engine.write_log import WriteLog
from agent_mail_adapter.models.outcome import invalid, refused
from agent_mail_adapter.state import bindings, own_server
from agent_mail_adapter.state.bindings import Binding
from agent_mail_adapter.state.repository import Repository

if TYPE_CHECKING:
    from agent_mail_adapter.engine.kept_server import KeptServer


class LocalContext:
    """What a call knows of its repository without a server: binding, paths, state and writes."""

    def __init__(
        self, call: Call, repository: Repository, binding: Binding, bindings: list[Binding]
    ) -> None:
        self.call = call
        self.repository = repository
        self.binding = binding
        self.bindings = bindings
        """All of this host's."""
        self.paths = Paths(repository, binding, bindings, call.deadline)
        self.state = call.state(binding.mailbox)
        self.writes = WriteLog(call, binding.mailbox, binding.storage_root)

    def kept_server(self) -> "KeptServer | None":
        """Find the server that set-up keeps, if the binding is to that one."""
        if not own_server.may_serve(self.call.home, self.binding.storage_root):
            return None
        from agent_mail_adapter.engine.kept_server import KeptServer

        kept = KeptServer(self.call.home)
        return kept if kept.serves(self.binding) else None


def repository_at(project: str) -> Repository:
    """Open the repository, refusing a path that is not its top folder."""
    if not os.path.isdir(project):
        raise invalid("project", f"{project} is not a folder")
    repository = Repository(project)
    if repository.path != repository.top:
        raise refused(
            "not_project_root",
            f"{project} lies inside the repository {repository.top}; name that folder as the "
            "project.",
        )
    return repository


def local_context_of(call: Call, repository: Repository) -> LocalContext:
    """Find the repository's binding. From here on, the call's receipt names this project."""
    bound = bindings.load(call.home)
    if not (binding := bindings.find(bound, repository)):
        advice = "run `ama-admin setup` there, or `ama bind` to use it without hooks"
        raise refused("not_bound", f"{repository.main} is not set up; {advice}.")
    call.binding = binding
    return LocalContext(call, repository, binding, bound)
