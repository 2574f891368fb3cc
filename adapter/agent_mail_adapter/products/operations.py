"""The operations that work on products and build slots."""

from typing import Annotated

from pydantic import Field

from agent_mail_adapter.engine.operation import Operation, WithServer
from agent_mail_adapter.mail.operations import SearchRequest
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


OPERATIONS = (
    Operation(
        "product ensure",
        ProductRequest,
        WithServer[ProductRequest](lambda context, asked: products.ensure(context, asked.product)),
        "Make a product, which groups projects, unless it exists.",
        "ama product ensure webshop",
    ),
    Operation(
        "product link",
        ProductRequest,
        WithServer[ProductRequest](lambda context, asked: products.link(context, asked.product)),
        "Make this project part of a product.",
        "ama product link webshop",
    ),
    Operation(
        "product search",
        ProductSearchRequest,
        WithServer[ProductSearchRequest](
            lambda context, asked: products.search(context, asked.product, asked.query, asked.limit)
        ),
        "Search the mail of all of a product's projects.",
        "ama product search --product webshop bd-42",
        effect="read",
    ),
    Operation(
        "product inbox",
        ProductInboxRequest,
        WithServer[ProductInboxRequest](
            lambda context, asked: products.inbox(context, asked.product, asked.limit, asked.urgent)
        ),
        "Read the mail to your name in all of a product's projects.",
        "ama product inbox --product webshop --urgent",
        effect="read",
    ),
    Operation(
        "slot acquire",
        AcquireRequest,
        WithServer[AcquireRequest](
            lambda context, asked: slots.acquire(
                context, asked.slot, asked.ttl_seconds, asked.exclusive, asked.withdraw_if_beaten
            )
        ),
        "Take a build slot, or learn who has it.",
        "ama slot acquire frontend-build --ttl 30m --exclusive --withdraw-if-beaten",
    ),
    Operation(
        "slot renew",
        RenewRequest,
        WithServer[RenewRequest](
            lambda context, asked: slots.renew(context, asked.slot, asked.extend_seconds)
        ),
        "Extend a build slot that you hold.",
        "ama slot renew frontend-build --extend 15m",
    ),
    Operation(
        "slot release",
        SlotRequest,
        WithServer[SlotRequest](lambda context, asked: slots.release(context, asked.slot)),
        "Release your reservation on a build slot.",
        "ama slot release frontend-build",
    ),
)
