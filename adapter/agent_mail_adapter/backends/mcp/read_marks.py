"""What a server shows of which mail is read, and marking it so."""

from agent_mail_adapter.backends.mcp.backend import McpBackend
from agent_mail_adapter.backends.protocol import Rejected, Unsupported
from agent_mail_adapter.backends.shapes import as_flag, as_rows, rows_in, understood

MARK = "mark_message_read"
PAGE = 1000


@understood
def unread_ids(backend: McpBackend, agent: str) -> set[int] | None:
    """None where the server cannot list them all without marking them."""
    if not {"unread_only", "mark_read"} <= backend.tools.parameters("fetch_inbox"):
        return None
    query = {"agent_name": agent, "limit": PAGE, "unread_only": True, "mark_read": False}
    rows = rows_in(backend.act("fetch_inbox", agent, query), "messages")
    return {int(row["id"]) for row in rows} if len(rows) < PAGE else None


@understood
def unread_count(backend: McpBackend, agent: str) -> int | None:
    try:
        rows = as_rows(backend.resources.read("agents", backend.binding.slug)["agents"])
    except (Rejected, Unsupported):
        return None
    count = next((row.get("unread_count") for row in rows if row["name"] == agent), None)
    return None if count is None else int(count)


@understood
def mark_read(backend: McpBackend, agent: str, message_id: int) -> bool:
    reply = backend.act(MARK, agent, {"agent_name": agent, "message_id": message_id})
    return as_flag(reply["read"])
