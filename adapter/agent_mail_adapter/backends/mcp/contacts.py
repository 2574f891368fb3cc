"""Contacts and thread summaries, which only MCP servers have."""

from typing import TYPE_CHECKING, NamedTuple

from agent_mail_adapter.backends.mcp.backend import McpBackend
from agent_mail_adapter.backends.shapes import as_flag, as_names, as_rows, as_text, understood

if TYPE_CHECKING:
    from agent_mail_adapter.models import typed


class Link(NamedTuple):
    """One agent's leave to write to another. The server does not say in which project that is."""

    to: str
    status: str
    reason: str
    updated: float
    expires: float | None


@understood
def links(backend: McpBackend, agent: str) -> list[Link]:
    return [
        Link(
            as_text(row["to"]),
            as_text(row["status"]),
            as_text(row.get("reason") or ""),
            backend.time_of(row["updated_ts"]),
            backend.time_of(row["expires_ts"]) if row.get("expires_ts") else None,
        )
        for row in as_rows(backend.act("list_contacts", agent, {"agent_name": agent}))
    ]


@understood
def request(backend: McpBackend, agent: str, to: str, project: str, reason: str, ttl: int) -> None:
    whom = {"from_agent": agent, "to_agent": to, "to_project": project}
    terms = {"reason": reason, "ttl_seconds": ttl, "register_if_missing": False}
    backend.act("request_contact", agent, whom | terms)


@understood
def respond(
    backend: McpBackend, agent: str, requester: str, project: str, accept: bool, ttl: int | None
) -> bool:
    """Whether the server changed a link."""
    whom = {"to_agent": agent, "from_agent": requester, "from_project": project}
    reply = backend.act("respond_contact", agent, {**whom, "accept": accept, "ttl_seconds": ttl})
    return as_flag(reply["updated"]) and as_flag(reply["approved"]) == accept


@understood
def set_policy(backend: McpBackend, agent: str, policy: str) -> str:
    """The policy that the server stored."""
    reply = backend.act("set_contact_policy", agent, {"agent_name": agent, "policy": policy})
    return as_text(reply["policy"])


@understood
def thread_summary(backend: McpBackend, thread: str) -> "typed.ThreadSummary":
    # With `llm_mode` the server would pass the thread to a model's provider.
    reply = backend.act("summarize_thread", "", {"thread_id": thread, "llm_mode": False})
    summary = reply["summary"]
    return {
        "key_points": as_names(summary.get("key_points", [])),
        "action_items": as_names(summary.get("action_items", [])),
        "code_references": as_names(summary.get("code_references", [])),
    }
