"""What `bind` does otherwise for `am`, which cannot make a ledger without making an agent."""

import os
from collections.abc import Sequence

from agent_mail_adapter.backends.am import AWAITED, FIRST_SEEN
from agent_mail_adapter.backends.protocol import Project, slug_of
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.models.outcome import refused
from agent_mail_adapter.project import root_evidence
from agent_mail_adapter.storage import bindings
from agent_mail_adapter.storage.bindings import Binding
from agent_mail_adapter.storage.memory import Memory
from agent_mail_adapter.storage.repository import same_folder


def _on_root(wanted: Binding, others: Sequence[Binding]) -> list[Binding]:
    return [other for other in others if same_folder(other.storage_root, wanted.storage_root)]


def database(wanted: Binding, others: Sequence[Binding]) -> str | None:
    """All projects on a root use one database."""
    for other in _on_root(wanted, others):
        if other.database and other.repository != wanted.repository:
            if wanted.database and not same_folder(wanted.database, other.database):
                raise refused("wrong_database", f"This root has the database {other.database}.")
            return other.database
    return wanted.database or root_evidence.database_in(wanted.storage_root)


def ledger(
    call: Call, wanted: Binding, found: Project | None, others: Sequence[Binding]
) -> Project:
    """The ledger as earlier bindings know it, else as found, else as one that is awaited."""
    slug = slug_of(wanted.project_key)
    # The call's own bindings include the one that a rebind replaces.
    for other in _on_root(wanted, [*others, *bindings.load(call.home)]):
        if other.slug == slug and other.fingerprint.startswith(AWAITED):
            first_seen = Memory(call.database(), other.mailbox).get(FIRST_SEEN)
            if first_seen in (None, found and found.fingerprint):
                agents = found.agents if found else ()
                return Project(other.project_key, slug, other.fingerprint, agents)
    return found or Project(wanted.project_key, slug, AWAITED + os.urandom(8).hex())


def is_unmade(site: Site) -> bool:
    return site.binding.fingerprint.startswith(AWAITED) and not site.memory.get(FIRST_SEEN)
