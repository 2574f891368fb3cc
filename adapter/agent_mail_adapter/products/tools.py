"""The tools that only some MCP servers have: products and build slots."""

from typing import Any, NamedTuple

from agent_mail_adapter.backends.mcp.backend import McpBackend
from agent_mail_adapter.backends.mcp.rpc import ServerError
from agent_mail_adapter.backends.protocol import Mail, lacks
from agent_mail_adapter.backends.shapes import as_flag, as_rows, as_text, understood


class Product(NamedTuple):
    uid: str
    name: str
    projects: dict[int, str]
    """Project keys by id."""


class SlotReservation(NamedTuple):
    agent: str
    branch: str
    exclusive: bool
    expires: float


@understood
def require(backend: McpBackend, tool: str, feature: str) -> None:
    if not backend.tools.parameters(tool):
        raise lacks(feature)


@understood
def product(backend: McpBackend, key: str) -> Product | None:
    try:
        row = backend.resources.read("product", key)
    except ServerError as error:
        if error.lacks("product"):
            return None
        raise
    projects = {int(entry["id"]): as_text(entry["human_key"]) for entry in as_rows(row["projects"])}
    return Product(as_text(row["product_uid"]), as_text(row["name"]), projects)


@understood
def ensure_product(backend: McpBackend, name: str) -> None:
    backend.tools.call("ensure_product", {"name": name})


@understood
def link_product(backend: McpBackend, found: Product) -> None:
    backend.act("products_link", "", {"product_key": found.uid})


@understood
def product_mail(
    backend: McpBackend, found: Product, tool: str, **query: object
) -> list[tuple[Mail, str]]:
    """Messages, each with the key of its project."""
    rows = backend.tools.call(tool, {"product_key": found.uid, **query}, mark_read=False)
    return [(backend.mail(row), found.projects[row["project_id"]]) for row in as_rows(rows)]


@understood
def acquire_slot(
    backend: McpBackend, agent: str, slot: str, ttl: int, exclusive: bool
) -> tuple[SlotReservation, list[SlotReservation]]:
    """The reservation, which is written whatever is in the way, and the exclusive ones that are."""

    def reservation(row: dict[str, Any]) -> SlotReservation:
        terms = as_flag(row.get("exclusive", True)), backend.time_of(row["expires_ts"])
        return SlotReservation(as_text(row["agent"]), as_text(row.get("branch") or ""), *terms)

    terms = {"agent_name": agent, "slot": slot, "ttl_seconds": ttl, "exclusive": exclusive}
    reply = backend.act("acquire_build_slot", agent, terms)
    return reservation(reply["granted"]), [reservation(row) for row in as_rows(reply["conflicts"])]


@understood
def release_slot(backend: McpBackend, agent: str, slot: str) -> bool:
    """Whether the agent's reservation on the current branch, if it had one, has ended."""
    reply = backend.act("release_build_slot", agent, {"agent_name": agent, "slot": slot})
    return as_flag(reply["released"])
