"""Opens the backend that a binding names. Only that backend's code is loaded."""

from collections.abc import Sequence

from agent_mail_adapter.backends.protocol import Backend
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import Outcome, Verdict
from agent_mail_adapter.state.bindings import Binding
from agent_mail_adapter.state.repository import same_folder
from agent_mail_adapter.state.tables import State


def shares_mailbox(one: Binding, other: Binding) -> bool:
    """Tell whether two bindings have one root, or one database outside their roots."""
    return same_folder(one.storage_root, other.storage_root) or bool(
        one.database and other.database and same_folder(one.database, other.database)
    )


def already_owned(wanted: Binding, other: Binding) -> Verdict:
    same_root = same_folder(wanted.storage_root, other.storage_root)
    return Verdict(
        Outcome.OWNERSHIP_CONFLICT,
        "other_mode" if other.mode != wanted.mode else "other_endpoint",
        f"{other.storage_root if same_root else other.database} is already bound to "
        f"{other.url or other.am}; one root has one owner, and only `ama-admin rebind` changes it.",
        owner=other.owner(),
    )


def require_one_mode(binding: Binding, bindings: Sequence[Binding]) -> None:
    """Refuse a mailbox that another repository uses through the other backend."""
    for other in bindings:
        # A repository's own earlier binding is the one that a rebind replaces.
        is_rival = other.mode != binding.mode and other.repository != binding.repository
        if is_rival and shares_mailbox(binding, other):
            raise already_owned(binding, other)


def open_backend(
    binding: Binding, deadline: Deadline, state: State, bindings: Sequence[Binding]
) -> Backend:
    require_one_mode(binding, bindings)
    if binding.mode == "cli":
        from agent_mail_adapter.backends.am.backend import AmBackend

        return AmBackend(binding, deadline, state)
    from agent_mail_adapter.backends.mcp.backend import McpBackend

    return McpBackend(binding, deadline, state)
