"""The operations that work on products and build slots."""

from typing import Annotated

from pydantic import Field

from agent_mail_adapter.engine.operation import OnVisit, Operation
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.mail.operations import SearchRequest
from agent_mail_adapter.mail.reading import fts_query
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.models.request import (
    AgentRequest,
    Flag,
    Limit,
    Name,
    Option,
    Request,
    TtlSeconds,
)
from agent_mail_adapter.products import products, slots

_ABOUT = "The product's name or uid."


class ProductRequest(Request):
    product: Annotated[Name, Option(metavar="PRODUCT", positional=True)] = Field(description=_ABOUT)


class ProductSearchRequest(SearchRequest):
    product: Annotated[Name, Option(metavar="PRODUCT")] = Field(description=_ABOUT)


class ProductInboxRequest(AgentRequest):
    product: Annotated[Name, Option(metavar="PRODUCT")] = Field(description=_ABOUT)
    urgent: Flag = Field(False, description="Only high and urgent mail.")
    limit: Limit = Field(100, description="At most this many, the newest.")


class SlotRequest(AgentRequest):
    slot: Annotated[Name, Option(metavar="SLOT", positional=True)] = Field(
        description="Such as frontend-build. Letter case counts."
    )


class AcquireRequest(SlotRequest):
    ttl_seconds: Annotated[TtlSeconds, Option("--ttl", "D")] = Field(description="60s to 24h.")
    exclusive: Annotated[Flag, Option(opposite="--shared")] = Field(
        description="Keep others out. The server checks no shared acquire."
    )
    withdraw_if_beaten: Flag = Field(
        False, description="Release the reservation that a conflict leaves."
    )


class RenewRequest(SlotRequest):
    extend_seconds: Annotated[TtlSeconds, Option("--extend", "D")] = Field(
        description="Added to the time left, up to 24h in all."
    )


def _ensure(visit: Visit, request: ProductRequest) -> Verdict:
    return products.ensure(visit, request.product)


def _link(visit: Visit, request: ProductRequest) -> Verdict:
    return products.link(visit, request.product)


def _search(visit: Visit, request: ProductSearchRequest) -> Verdict:
    return products.search(visit, request.product, fts_query(request.query), request.limit)


def _inbox(visit: Visit, request: ProductInboxRequest) -> Verdict:
    return products.inbox(visit, request.product, request.limit, urgent=request.urgent)


def _acquire(visit: Visit, request: AcquireRequest) -> Verdict:
    return slots.acquire(
        visit,
        request.slot,
        request.ttl_seconds,
        exclusive=request.exclusive,
        withdraw_if_beaten=request.withdraw_if_beaten,
    )


def _renew(visit: Visit, request: RenewRequest) -> Verdict:
    return slots.renew(visit, request.slot, request.extend_seconds)


def _release(visit: Visit, request: SlotRequest) -> Verdict:
    return slots.release(visit, request.slot)


OPERATIONS = (
    Operation(
        "product ensure",
        ProductRequest,
        OnVisit(_ensure),
        "Make a product, which groups projects, unless it exists.",
        "ama product ensure webshop",
    ),
    Operation(
        "product link",
        ProductRequest,
        OnVisit(_link),
        "Make this project part of a product.",
        "ama product link webshop",
    ),
    Operation(
        "product search",
        ProductSearchRequest,
        OnVisit(_search),
        "Search the mail of all of a product's projects.",
        "ama product search --product webshop bd-42",
        effect="read",
    ),
    Operation(
        "product inbox",
        ProductInboxRequest,
        OnVisit(_inbox),
        "Read the mail to your name in all of a product's projects.",
        "ama product inbox --product webshop --urgent",
        effect="read",
    ),
    Operation(
        "slot acquire",
        AcquireRequest,
        OnVisit(_acquire),
        "Take a build slot, or learn who has it.",
        "ama slot acquire frontend-build --ttl 30m --exclusive --withdraw-if-beaten",
    ),
    Operation(
        "slot renew",
        RenewRequest,
        OnVisit(_renew),
        "Extend a build slot that you hold.",
        "ama slot renew frontend-build --extend 15m",
    ),
    Operation(
        "slot release",
        SlotRequest,
        OnVisit(_release),
        "Release your reservation on a build slot.",
        "ama slot release frontend-build",
    ),
)
