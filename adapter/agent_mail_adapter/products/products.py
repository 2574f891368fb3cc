"""Makes, searches and reads products: several projects under one name."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from agent_mail_adapter.backends.protocol import Product, ProductMail, Products, Unknown
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.server_context import ServerContext
from agent_mail_adapter.engine.write_log import Intent
from agent_mail_adapter.mail.reading import fts_query
from agent_mail_adapter.models.outcome import Verdict, degraded, ok, refused
from agent_mail_adapter.models.wording import counted
from agent_mail_adapter.state.writes import Write

if TYPE_CHECKING:
    from agent_mail_adapter.models import typed


@dataclass
class ProductEnsure(Intent[ServerContext]):
    operation = "product ensure"
    doubled_by = ()
    lapses = "when_overdue"

    product: str

    def landed(self, context: ServerContext, write: Write) -> bool:
        return _products(context).find(self.product) is not None


@dataclass
class ProductLink(Intent[ServerContext]):
    operation = "product link"
    doubled_by = ()
    lapses = "when_overdue"

    product: str

    def landed(self, context: ServerContext, write: Write) -> bool:
        found = _products(context).find(self.product)
        return found is not None and _is_linked(context, found)


def _is_linked(context: ServerContext, product: Product) -> bool:
    return context.binding.project_key in product.projects.values()


def _products(context: ServerContext) -> Products:
    server = context.backend.products()
    context.verify_mailbox()
    server.require()
    return server


def _existing(server: Products, name: str) -> Product:
    if found := server.find(name):
        return found
    raise refused(
        "unknown_product",
        f"The server has no product {name} (letter case counts); `ama product ensure` makes one.",
    )


def _shown(product: Product) -> "typed.Product":
    return {"name": product.name, "uid": product.uid, "projects": sorted(product.projects.values())}


def _write_and_look(
    context: ServerContext, server: Products, name: str, link: Product | None
) -> Product:
    """Make the product, or link this project to it. Either is the same when done twice."""
    failure = degraded("not_observed", f"The server agreed, but {name} is unchanged; call again.")
    intent: Intent[ServerContext] = ProductLink(name) if link else ProductEnsure(name)
    try:
        with context.writing(intent) as attempt:
            if link:
                server.link(link)
            else:
                server.ensure(name)
    except Unknown as error:
        failure = error
    found = server.find(name)
    if found is None or (link and not _is_linked(context, found)):
        raise failure
    context.writes.finish(attempt)
    return found


def ensure(context: ServerContext, name: str) -> Verdict:
    server = _products(context)
    with context.writes.turn():
        existing = server.find(name)
        product = existing or _write_and_look(context, server, name, None)
    return ok(
        f"The product {product.name} {'exists' if existing else 'was made'}, and has "
        f"{counted(len(product.projects), 'project')}.",
        code="already_exists" if existing else None,
        product=_shown(product),
    )


def link(context: ServerContext, name: str) -> Verdict:
    server = _products(context)
    with context.writes.turn():
        product = _existing(server, name)
        was_linked = _is_linked(context, product)
        if not was_linked:
            product = _write_and_look(context, server, name, product)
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


def search(context: ServerContext, name: str, query: str, limit: int) -> Verdict:
    """Search the mail of the product's projects with an FTS5 query."""
    query, server = fts_query(query), _products(context)
    product = _existing(server, name)
    mail = server.search(product, query, limit + 1)
    return _found(product, mail[:limit], len(mail) > limit)


def inbox(context: ServerContext, name: str, limit: int, urgent: bool) -> Verdict:
    server, me = _products(context), context.me().name
    product = _existing(server, name)
    mail = server.inbox(product, me, limit + 1, urgent=urgent)
    if any(key != context.binding.project_key for _, key in mail):
        context.call.not_observed.append(f"That {me} is the same agent in each project.")
    return _found(product, sorted(mail)[-limit:], len(mail) > limit)
