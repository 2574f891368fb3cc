"""The operations that work on products and build slots."""

from agent_mail_adapter.engine.operation import OnVisit, Operation
from agent_mail_adapter.products.products import (
    ProductInboxRequest,
    ProductRequest,
    ProductSearchRequest,
    ensure,
    inbox,
    link,
    search,
)
from agent_mail_adapter.products.slots import (
    AcquireRequest,
    RenewRequest,
    SlotRequest,
    acquire,
    release,
    renew,
)

OPERATIONS = (
    Operation(
        "product ensure",
        ProductRequest,
        OnVisit(ensure),
        "Make a product, which groups projects, unless it exists.",
        "ama product ensure webshop",
    ),
    Operation(
        "product link",
        ProductRequest,
        OnVisit(link),
        "Make this project part of a product.",
        "ama product link webshop",
    ),
    Operation(
        "product search",
        ProductSearchRequest,
        OnVisit(search),
        "Search the mail of all of a product's projects.",
        "ama product search --product webshop bd-42",
        effect="read",
    ),
    Operation(
        "product inbox",
        ProductInboxRequest,
        OnVisit(inbox),
        "Read the mail to your name in all of a product's projects.",
        "ama product inbox --product webshop --urgent",
        effect="read",
    ),
    Operation(
        "slot acquire",
        AcquireRequest,
        OnVisit(acquire),
        "Take a build slot, or learn who has it.",
        "ama slot acquire frontend-build --ttl 30m --exclusive --withdraw-if-beaten",
    ),
    Operation(
        "slot renew",
        RenewRequest,
        OnVisit(renew),
        "Extend a build slot that you hold.",
        "ama slot renew frontend-build --extend 15m",
    ),
    Operation(
        "slot release",
        SlotRequest,
        OnVisit(release),
        "Release your reservation on a build slot.",
        "ama slot release frontend-build",
    ),
)
