"""What this host remembers of a root when its bindings or its ids change."""

import os
from collections.abc import Sequence

from agent_mail_adapter.operations.call import Call
from agent_mail_adapter.state.bindings import Binding
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.state.memory import Memory
from agent_mail_adapter.state.repository import same_folder


def admin_memory(call: Call) -> Memory:
    return Memory(call.database, "admin")


def on_root(bound: Sequence[Binding], root: str) -> list[Binding]:
    return [binding for binding in bound if same_folder(binding.storage_root, root)]


def has_had_agents(call: Call) -> bool:
    root = call.binding.storage_root
    memories = (Memory(call.database, b.mailbox) for b in on_root(call.bindings, root))
    return bool(admin_memory(call).get("had_agents", root)) or any(
        memory.all("registered") for memory in memories
    )


def keep_had_agents(call: Call, root: str) -> None:
    """A new or dropped binding must not make a root look as if it were still being set up."""
    if has_had_agents(call):
        admin_memory(call).set("had_agents", True, root)


def new_mailbox() -> str:
    return os.urandom(8).hex()


def retire(call: Call, mailbox: str) -> None:
    """Put a mailbox's ids and send keys out of reach, as a later `bind` may derive its name."""
    with transaction(call.database, durable=True):
        for table in ("writes", "memory"):
            rename = f"UPDATE {table} SET mailbox = ? WHERE mailbox = ?"
            call.database.execute(rename, (f"{mailbox} until {call.id}", mailbox))
