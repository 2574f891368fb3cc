"""Agent Mail's contact tools. Every send reads the links, so this is apart from the extras."""

from typing import NamedTuple

from agent_mail_adapter.surfaces.mcp.surface import McpSurface
from agent_mail_adapter.surfaces.shapes import as_flag, as_rows, as_text, understood


class Link(NamedTuple):
    """One agent's leave to write to another. The server does not say in which project that is."""

    to: str
    status: str
    reason: str
    updated: float
    expires: float | None


@understood
def links(surface: McpSurface, agent: str) -> list[Link]:
    return [
        Link(
            as_text(row["to"]),
            as_text(row["status"]),
            as_text(row.get("reason") or ""),
            surface.time_of(row["updated_ts"]),
            surface.time_of(row["expires_ts"]) if row.get("expires_ts") else None,
        )
        for row in as_rows(surface.act("list_contacts", agent, {"agent_name": agent}))
    ]


@understood
def request(surface: McpSurface, agent: str, to: str, project: str, reason: str, ttl: int) -> None:
    whom = {"from_agent": agent, "to_agent": to, "to_project": project}
    terms = {"reason": reason, "ttl_seconds": ttl, "register_if_missing": False}
    surface.act("request_contact", agent, whom | terms)


@understood
def respond(
    surface: McpSurface, agent: str, requester: str, project: str, accept: bool, ttl: int | None
) -> bool:
    """Whether the server changed a link."""
    whom = {"to_agent": agent, "from_agent": requester, "from_project": project}
    reply = surface.act("respond_contact", agent, {**whom, "accept": accept, "ttl_seconds": ttl})
    return as_flag(reply["updated"]) and as_flag(reply["approved"]) == accept


@understood
def set_policy(surface: McpSurface, agent: str, policy: str) -> str:
    """The policy that the server stored."""
    reply = surface.act("set_contact_policy", agent, {"agent_name": agent, "policy": policy})
    return as_text(reply["policy"])
