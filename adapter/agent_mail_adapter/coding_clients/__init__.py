"""The coding clients, one module each. Nothing outside this package knows one by name.

Every hook in every folder loads the clients, so they import only light standard modules. `parts`,
`installation` and `protection` serve set-up and `doctor`, and may import more.
"""

from agent_mail_adapter.coding_clients import claude, codex, copilot, gemini, opencode  # noqa: F401
from agent_mail_adapter.coding_clients.base import CLIENTS, CodingClient

__all__ = ["CLIENTS", "CodingClient"]
