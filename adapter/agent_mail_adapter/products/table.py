"""This subject's rows of the table of operations."""

from agent_mail_adapter.backends.capabilities import JOBS, ToolNeed
from agent_mail_adapter.engine.operation import Operation

PRODUCTS = ToolNeed("products", "group projects into products", "ensure_product")
SLOTS = ToolNeed("slots", "take build slots", "acquire_build_slot")
JOBS.update(product=(PRODUCTS,), slot=(SLOTS,))

ROWS = (
    Operation(
        "product ensure",
        "products.products:ProductRequest:ensure",
        "write",
        "Make a product, which groups projects, unless it exists.",
        "ama product ensure webshop",
    ),
    Operation(
        "product link",
        "products.products:ProductRequest:link",
        "write",
        "Make this project part of a product.",
        "ama product link webshop",
    ),
    Operation(
        "product search",
        "products.products:ProductSearchRequest:search",
        "read",
        "Search the mail of all of a product's projects.",
        "ama product search --product webshop bd-42",
    ),
    Operation(
        "product inbox",
        "products.products:ProductInboxRequest:inbox",
        "read",
        "Read the mail to your name in all of a product's projects.",
        "ama product inbox --product webshop --urgent",
    ),
    Operation(
        "slot acquire",
        "products.slots:AcquireRequest:acquire",
        "write",
        "Take a build slot, or learn who has it.",
        "ama slot acquire frontend-build --ttl 30m --exclusive --withdraw-if-beaten",
    ),
    Operation(
        "slot renew",
        "products.slots:RenewRequest:renew",
        "write",
        "Extend a build slot that you hold.",
        "ama slot renew frontend-build --extend 15m",
    ),
    Operation(
        "slot release",
        "products.slots:SlotRequest:release",
        "write",
        "Release your reservation on a build slot.",
        "ama slot release frontend-build",
    ),
)
