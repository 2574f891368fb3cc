"""What this host remembers of a root when its bindings or its ids change."""

import os
from collections.abc import Sequence

from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.state import bindings
from agent_mail_adapter.state.bindings import Binding
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.state.memory import Memory
from agent_mail_adapter.state.repository import same_folder


def admin_memory(call: Call) -> Memory:
    return Memory(call.database(), "admin")


def on_root(bound: Sequence[Binding], root: str) -> list[Binding]:
    return [binding for binding in bound if same_folder(binding.storage_root, root)]


def has_had_agents(site: Site, root: str) -> bool:
    memories = (Memory(site.call.database(), b.mailbox) for b in on_root(site.bindings, root))
    return bool(admin_memory(site.call).get("had_agents", root)) or any(
        memory.all("registered") for memory in memories
    )


def keep_had_agents(site: Site, root: str) -> None:
    """A new or dropped binding must not make a root look as if it were still being set up."""
    if has_had_agents(site, site.binding.storage_root):
        admin_memory(site.call).set("had_agents", True, root)


def new_mailbox() -> str:
    return os.urandom(8).hex()


def retire(site: Site, mailbox: str) -> None:
    """Put a mailbox's ids and send keys out of reach, as a later `bind` may derive its name."""
    with transaction(site.call.database(), durable=True):
        for table in ("writes", "memory"):
            rename = f"UPDATE {table} SET mailbox = ? WHERE mailbox = ?"
            site.call.database().execute(rename, (f"{mailbox} until {site.call.id}", mailbox))


def begin_anew(site: Site) -> None:
    """Ids have gone backwards, so those that this host remembers will be given out again."""
    root = site.binding.storage_root
    keep_had_agents(site, root)
    with bindings.editing(site.call.home, site.call.deadline) as bound:
        fresh = {binding.mailbox: new_mailbox() for binding in on_root(bound, root)}
        for mailbox in fresh:  # First, as only the old bindings have the name.
            retire(site, mailbox)
        for binding in on_root(bound, root):
            bound[bound.index(binding)] = binding._replace(mailbox=fresh[binding.mailbox])
