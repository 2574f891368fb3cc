"""What this host remembers of a root when its bindings or its ids change."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.project import name_rules
from agent_mail_adapter.state import bindings, cleanup
from agent_mail_adapter.state.bindings import Binding
from agent_mail_adapter.state.repository import same_folder
from agent_mail_adapter.state.tables import HOST, Table


class _UsedRoot(NamedTuple):
    root: str


_USED_ROOTS = Table("used_roots", _UsedRoot)


def on_root(bound: Sequence[Binding], root: str) -> list[Binding]:
    return [binding for binding in bound if same_folder(binding.storage_root, root)]


def has_had_agents(local: LocalContext, root: str) -> bool:
    states = (local.state.of(binding.mailbox) for binding in on_root(local.bindings, root))
    is_noted = local.state.of(HOST)[_USED_ROOTS].get(root=root) is not None
    return is_noted or any(map(name_rules.has_registered_any, states))


def note_had_agents(local: LocalContext, root: str) -> None:
    """Remember that `root` has had agents, so that without the binding it does not look new."""
    if has_had_agents(local, local.binding.storage_root):
        local.state.of(HOST)[_USED_ROOTS].put(_UsedRoot(root))


def new_mailbox() -> str:
    """Make a name under which this host has stored nothing yet."""
    return os.urandom(8).hex()


def forget_mailbox(local: LocalContext, mailbox: str) -> None:
    cleanup.forget_mailbox(local.call.database(), local.call.cache, mailbox, local.call.id)


def forget_ids(local: LocalContext) -> None:
    """Forget the ids that this host knows of a root, as the server will give them out again."""
    root = local.binding.storage_root
    note_had_agents(local, root)
    with bindings.editing(local.call.home, local.call.deadline) as bound:
        fresh = {binding.mailbox: new_mailbox() for binding in on_root(bound, root)}
        for mailbox in fresh:  # First, as only the old bindings have the name.
            forget_mailbox(local, mailbox)
        for binding in on_root(bound, root):
            bound[bound.index(binding)] = binding._replace(mailbox=fresh[binding.mailbox])
