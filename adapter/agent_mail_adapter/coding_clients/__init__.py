"""The coding clients, one module each. Nothing outside this package knows one by name.

Every hook in every folder loads the clients, so they import only light standard modules. `parts`,
`installation` and `protection` serve set-up and `doctor`, and may import more.
"""

import os

from agent_mail_adapter.coding_clients import claude, codex, copilot, gemini, opencode  # noqa: F401
from agent_mail_adapter.coding_clients.base import CLIENTS, CodingClient

__all__ = ["CLIENTS", "CodingClient"]


def is_in_sandbox() -> bool:
    """Tell whether this process runs in a coding client's sandbox."""
    return any(os.environ.get(name) for each in CLIENTS.values() for name in each.sandbox_variables)
