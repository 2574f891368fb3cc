"""Whether a root has been used, by any client and through any state folder."""

import sqlite3
from contextlib import closing
from pathlib import Path

from agent_mail_adapter.admin import contents
from agent_mail_adapter.admin.history import has_had_agents
from agent_mail_adapter.admin.mailbox import PROJECTS
from agent_mail_adapter.backends.connect import open_backend
from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.storage import unfinished
from agent_mail_adapter.storage.bindings import Binding
from agent_mail_adapter.storage.memory import Memory


def _database_has_agents(database: Path) -> bool:
    with contents.reading(database) as connection:
        is_made = "agents" in contents.table_names(connection)
        return is_made and bool(connection.execute("SELECT 1 FROM agents").fetchone())


def _server_has_agents(site: Site, binding: Binding) -> bool:
    memory = Memory(site.call.database(), binding.mailbox)
    with closing(open_backend(binding, site.call.deadline, memory, site.bindings)) as backend:
        keys = {binding.project_key, *(project.key for project in backend.projects())}
        return any(project and project.agents for project in map(backend.project, keys))


def _has_agents(site: Site, binding: Binding) -> bool:
    root = Path(binding.storage_root)
    if has_had_agents(site, str(root)) or any(root.glob(f"{PROJECTS}/*/agents/*/profile.json")):
        return True
    if binding.database and Path(binding.database).is_file():
        return _database_has_agents(Path(binding.database))
    return bool(binding.url) and _server_has_agents(site, binding)


def sign_of_use(site: Site, binding: Binding) -> str | None:
    """Words to follow "This root". What cannot be seen counts as use."""
    try:
        if work := unfinished.load(binding.storage_root):
            return f"has an unfinished {work.operation}"
        return "has had agents" if _has_agents(site, binding) else None
    except (Verdict, OSError, sqlite3.Error) as error:
        return f"cannot be seen to be unused ({str(error).rstrip('.')})"
