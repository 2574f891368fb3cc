"""Watching an agent use Agent Mail's own MCP tools, so that it keeps the name that it takes."""

import json
import re

from agent_mail_adapter.coding_clients.events import Event
from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.engine.server_context import enter
from agent_mail_adapter.project import tool_calls
from agent_mail_adapter.project.sessions import Session

_REGISTERING = (
    "register_agent",
    "create_agent_identity",
    "macro_start_session",
    "macro_prepare_thread",
)
_RESERVING = ("file_reservation_paths", "macro_file_reservation_cycle")
_NAME_IN_ANSWER = r'"name\\*":\s*\\*"([\w.-]+)'
"""Each client wraps a tool's answer in its own way, some as JSON within JSON."""


def _takes_a_name(event: Event) -> bool:
    return event.tool == "mcp" and event.tool_name.endswith((*_REGISTERING, *_RESERVING))


def _asked_name(event: Event) -> str | None:
    given = (event.tool_input.get(field) for field in ("agent_name", "name", "name_hint"))
    return next((name.strip() for name in given if isinstance(name, str)), None)


def before(local: LocalContext, session: Session, event: Event) -> None:
    """Note a call under a name that the agent may take."""
    if _takes_a_name(event):
        from agent_mail_adapter.reservations.agent_names import may_take

        if may_take(enter(local), session, _asked_name(event)):
            tool_calls.note(local, session, event.tool_use)


def after(local: LocalContext, session: Session, event: Event) -> None:
    """Give the agent the name of a call that `before` noted."""
    if not _takes_a_name(event):
        return
    name = _asked_name(event)
    if event.tool_name.endswith(_REGISTERING):  # The server may have picked another.
        answered = re.search(_NAME_IN_ANSWER, json.dumps(event.tool_response))
        name = answered[1] if answered else None
    if name:
        from agent_mail_adapter.reservations.agent_names import take

        take(enter(local), session, name)
