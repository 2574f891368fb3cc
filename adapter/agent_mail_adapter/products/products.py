"""The product bus: several projects under one name, searched and read together."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from agent_mail_adapter.backends.protocol import Product, ProductMail, Products, Unknown
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.mail.reading import Limit, SearchRequest, fts_query
from agent_mail_adapter.models.outcome import Verdict, degraded, ok, refused
from agent_mail_adapter.models.request import AgentRequest, Flag, Name, Option, Request
from agent_mail_adapter.models.wording import counted

if TYPE_CHECKING:
    from agent_mail_adapter.models import typed

_ABOUT = "The product's name or uid."


class ProductRequest(Request):
    product: Annotated[Name, Option(metavar="PRODUCT", positional=True)] = Field(description=_ABOUT)


class ProductSearchRequest(SearchRequest):
    product: Annotated[Name, Option(metavar="PRODUCT")] = Field(description=_ABOUT)


class ProductInboxRequest(AgentRequest):
    product: Annotated[Name, Option(metavar="PRODUCT")] = Field(description=_ABOUT)
    urgent: Flag = Field(False, description="Only high and urgent mail.")
    limit: Limit = Field(100, description="At most this many, the newest.")


def _bus(visit: Visit) -> Products:
    backend = visit.backend.products()
    visit.verify_mailbox()
    backend.require()
    return backend


def _existing(backend: Products, name: str) -> Product:
    if found := backend.find(name):
        return found
    raise refused(
        "unknown_product",
        f"The server has no product {name} (letter case counts); `ama product ensure` makes one.",
    )


def _shown(product: Product) -> "typed.Product":
    return {"name": product.name, "uid": product.uid, "projects": sorted(product.projects.values())}


def _write_and_look(visit: Visit, backend: Products, name: str, link: Product | None) -> Product:
    """Make the product, or link this project to it. Either is the same when done twice."""
    failure = degraded("not_observed", f"The server took the request, but {name} does not show it.")
    try:
        with visit.writing(visit.call.operation, {"product": name}) as write:
            if link:
                backend.link(link)
            else:
                backend.ensure(name)
    except Unknown as error:
        failure = error
    found = backend.find(name)
    if found is None or (link and visit.binding.project_key not in found.projects.values()):
        raise failure
    visit.writes.settle(write, "done")
    return found


def ensure(visit: Visit, request: ProductRequest) -> Verdict:
    backend = _bus(visit)
    with visit.writes.turn():
        existing = backend.find(request.product)
        product = existing or _write_and_look(visit, backend, request.product, None)
    return ok(
        f"The product {product.name} {'exists' if existing else 'was made'}, and has "
        f"{counted(len(product.projects), 'project')}.",
        code="already_exists" if existing else None,
        product=_shown(product),
    )


def link(visit: Visit, request: ProductRequest) -> Verdict:
    backend = _bus(visit)
    with visit.writes.turn():
        product = _existing(backend, request.product)
        was_linked = visit.binding.project_key in product.projects.values()
        if not was_linked:
            product = _write_and_look(visit, backend, request.product, product)
    return ok(
        f"This project is part of {product.name}, which has "
        f"{counted(len(product.projects), 'project')}.",
        code="already_linked" if was_linked else None,
        product=_shown(product),
    )


def _found(product: Product, mail: list[ProductMail], more: bool) -> Verdict:
    return ok(
        f"Found {counted(len(mail), 'message')} in the {counted(len(product.projects), 'project')} "
        f"of {product.name}{'; there may be more' if more else ''}.",
        code="more_mail" if more else None,
        product=_shown(product),
        messages=[receipt_parts.message(message) | {"project": key} for message, key in mail],
    )


def search(visit: Visit, request: ProductSearchRequest) -> Verdict:
    query, limit = fts_query(request.query), request.limit
    backend = _bus(visit)
    product = _existing(backend, request.product)
    mail = backend.search(product, query, limit + 1)
    return _found(product, mail[:limit], len(mail) > limit)


def inbox(visit: Visit, request: ProductInboxRequest) -> Verdict:
    backend, limit = _bus(visit), request.limit
    me = visit.me().name
    product = _existing(backend, request.product)
    mail = backend.inbox(product, me, limit + 1, urgent=request.urgent)
    if any(key != visit.binding.project_key for _, key in mail):
        visit.call.not_observed.append(
            f"That {visit.call.agent} is the same agent in each project."
        )
    return _found(product, sorted(mail)[-limit:], len(mail) > limit)
