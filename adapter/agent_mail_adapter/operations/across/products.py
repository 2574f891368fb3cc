"""The product bus: several projects under one name, searched and read together."""

from typing import Annotated

from pydantic import Field

from agent_mail_adapter.model.outcome import Verdict, degraded, ok, refused
from agent_mail_adapter.model.request import AgentRequest, Flag, Name, Option, Request
from agent_mail_adapter.model.wording import counted
from agent_mail_adapter.operations import shown
from agent_mail_adapter.operations.across.consent import mcp_surface
from agent_mail_adapter.operations.call import Call
from agent_mail_adapter.operations.reading import Limit
from agent_mail_adapter.operations.search import SearchRequest, fts_query
from agent_mail_adapter.surfaces.mcp import extras
from agent_mail_adapter.surfaces.mcp.extras import Product
from agent_mail_adapter.surfaces.mcp.surface import McpSurface
from agent_mail_adapter.surfaces.protocol import Mail, Unknown

_FEATURE = "product bus"
_ABOUT = "The product's name or uid."


class ProductRequest(Request):
    product: Annotated[Name, Option(metavar="PRODUCT", positional=True)] = Field(description=_ABOUT)


class ProductSearchRequest(SearchRequest):
    product: Annotated[Name, Option(metavar="PRODUCT")] = Field(description=_ABOUT)


class ProductInboxRequest(AgentRequest):
    product: Annotated[Name, Option(metavar="PRODUCT")] = Field(description=_ABOUT)
    urgent: Flag = Field(False, description="Only high and urgent mail.")
    limit: Limit = Field(100, description="At most this many, the newest.")


def _bus(call: Call) -> McpSurface:
    surface = mcp_surface(call, _FEATURE)
    call.verify_mailbox()
    extras.require(surface, "ensure_product", _FEATURE)
    return surface


def _existing(surface: McpSurface, name: str) -> Product:
    if found := extras.product(surface, name):
        return found
    raise refused(
        "unknown_product",
        f"The server has no product {name} (letter case counts); `ama product ensure` makes one.",
    )


def _shown(product: Product) -> shown.Shown:
    return {"name": product.name, "uid": product.uid, "projects": sorted(product.projects.values())}


def _write_and_look(call: Call, surface: McpSurface, name: str, link: Product | None) -> Product:
    """Make the product, or link this project to it. Either is the same when done twice."""
    failure = degraded("not_observed", f"The server took the request, but {name} does not show it.")
    try:
        with call.writing(call.operation, {"product": name}) as write:
            if link:
                extras.link_product(surface, link)
            else:
                extras.ensure_product(surface, name)
    except Unknown as error:
        failure = error
    found = extras.product(surface, name)
    if found is None or (link and call.binding.project_key not in found.projects.values()):
        raise failure
    call.settle(write, "done")
    return found


def ensure(call: Call, request: ProductRequest) -> Verdict:
    surface = _bus(call)
    with call.turn():
        existing = extras.product(surface, request.product)
        product = existing or _write_and_look(call, surface, request.product, None)
    return ok(
        f"The product {product.name} {'exists' if existing else 'was made'}, and has "
        f"{counted(len(product.projects), 'project')}.",
        code="already_exists" if existing else None,
        product=_shown(product),
    )


def link(call: Call, request: ProductRequest) -> Verdict:
    surface = _bus(call)
    with call.turn():
        product = _existing(surface, request.product)
        was_linked = call.binding.project_key in product.projects.values()
        if not was_linked:
            product = _write_and_look(call, surface, request.product, product)
    return ok(
        f"This project is part of {product.name}, which has "
        f"{counted(len(product.projects), 'project')}.",
        code="already_linked" if was_linked else None,
        product=_shown(product),
    )


def _found(product: Product, mail: list[tuple[Mail, str]], more: bool) -> Verdict:
    return ok(
        f"Found {counted(len(mail), 'message')} in the {counted(len(product.projects), 'project')} "
        f"of {product.name}{'; there may be more' if more else ''}.",
        code="more_mail" if more else None,
        product=_shown(product),
        messages=[shown.message(message) | {"project": key} for message, key in mail],
    )


def search(call: Call, request: ProductSearchRequest) -> Verdict:
    query, limit = fts_query(request.query), request.limit
    surface = _bus(call)
    product = _existing(surface, request.product)
    tool = "search_messages_product"
    mail = extras.product_mail(surface, product, tool, query=query, limit=limit + 1)
    return _found(product, mail[:limit], len(mail) > limit)


def inbox(call: Call, request: ProductInboxRequest) -> Verdict:
    surface, limit = _bus(call), request.limit
    query = {"agent_name": call.me.name, "urgent_only": request.urgent, "include_bodies": True}
    product = _existing(surface, request.product)
    mail = extras.product_mail(surface, product, "fetch_inbox_product", limit=limit + 1, **query)
    if any(key != call.binding.project_key for _, key in mail):
        call.not_observed.append(f"That {call.agent} is the same agent in each project.")
    return _found(product, sorted(mail)[-limit:], len(mail) > limit)
