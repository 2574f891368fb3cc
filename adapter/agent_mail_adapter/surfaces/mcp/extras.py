"""What only some MCP servers have: products, build slots and thread summaries."""

from typing import Any, NamedTuple

from agent_mail_adapter.surfaces.mcp.refusals import ServerError
from agent_mail_adapter.surfaces.mcp.surface import McpSurface
from agent_mail_adapter.surfaces.protocol import Mail, lacks
from agent_mail_adapter.surfaces.shapes import as_flag, as_names, as_rows, as_text, understood


class Product(NamedTuple):
    uid: str
    name: str
    projects: dict[int, str]
    """Project keys by id."""


class SlotLease(NamedTuple):
    agent: str
    branch: str
    exclusive: bool
    expires: float


@understood
def require(surface: McpSurface, tool: str, feature: str) -> None:
    if not surface.tools.parameters(tool):
        raise lacks(feature)


@understood
def product(surface: McpSurface, key: str) -> Product | None:
    try:
        row = surface.resources.read("product", key)
    except ServerError as error:
        if error.lacks("product"):
            return None
        raise
    projects = {int(entry["id"]): as_text(entry["human_key"]) for entry in as_rows(row["projects"])}
    return Product(as_text(row["product_uid"]), as_text(row["name"]), projects)


@understood
def ensure_product(surface: McpSurface, name: str) -> None:
    surface.tools.call("ensure_product", {"name": name})


@understood
def link_product(surface: McpSurface, found: Product) -> None:
    surface.act("products_link", "", {"product_key": found.uid})


@understood
def product_mail(
    surface: McpSurface, found: Product, tool: str, **query: object
) -> list[tuple[Mail, str]]:
    """Messages, each with the key of its project."""
    rows = surface.tools.call(tool, {"product_key": found.uid, **query}, mark_read=False)
    return [(surface.mail(row), found.projects[row["project_id"]]) for row in as_rows(rows)]


@understood
def acquire_slot(
    surface: McpSurface, agent: str, slot: str, ttl: int, exclusive: bool
) -> tuple[SlotLease, list[SlotLease]]:
    """The lease, which is written whatever is in the way, and the exclusive ones that are."""

    def lease(row: dict[str, Any]) -> SlotLease:
        terms = as_flag(row.get("exclusive", True)), surface.time_of(row["expires_ts"])
        return SlotLease(as_text(row["agent"]), as_text(row.get("branch") or ""), *terms)

    terms = {"agent_name": agent, "slot": slot, "ttl_seconds": ttl, "exclusive": exclusive}
    reply = surface.act("acquire_build_slot", agent, terms)
    return lease(reply["granted"]), [lease(row) for row in as_rows(reply["conflicts"])]


@understood
def release_slot(surface: McpSurface, agent: str, slot: str) -> bool:
    """Whether the agent's lease on the current branch, if it had one, has ended."""
    reply = surface.act("release_build_slot", agent, {"agent_name": agent, "slot": slot})
    return as_flag(reply["released"])


@understood
def thread_summary(surface: McpSurface, thread: str) -> dict[str, tuple[str, ...]]:
    # With `llm_mode` the server would pass the thread to a model's provider.
    reply = surface.act("summarize_thread", "", {"thread_id": thread, "llm_mode": False})
    parts = ("key_points", "action_items", "code_references")
    return {part: as_names(reply["summary"].get(part, [])) for part in parts}
