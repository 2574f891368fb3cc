"""This package's rows of the operation table."""

from agent_mail_adapter.operations.row import Operation

ROWS: tuple[Operation, ...] = (
    Operation(
        "agents",
        "operations.across.pickup:AgentsRequest:agents",
        "read",
        "List the project's agents, the most recently active first.",
        "ama agents",
    ),
    Operation(
        "pickup",
        "operations.across.pickup:PickupRequest:pickup",
        "read",
        "Read a thread with its summary, participants, pending acknowledgements and reservations.",
        "ama pickup bd-42",
    ),
    Operation(
        "contact request",
        "operations.across.contacts:ContactRequest:request",
        "write",
        "Ask an agent, in this project or another, for leave to write to it.",
        "ama contact request --to RedStone@/srv/billing --reason 'API change' --ttl 7d",
    ),
    Operation(
        "contact respond",
        "operations.across.contacts:RespondRequest:respond",
        "write",
        "Accept or deny an agent's contact request.",
        "ama contact respond --from RedStone@/srv/billing --accept --ttl 30d",
    ),
    Operation(
        "contact list",
        "operations.across.contacts:ListRequest:list_",
        "read",
        "List whom you asked for contact, and their answers.",
        "ama contact list",
    ),
    Operation(
        "contact policy",
        "operations.across.contacts:PolicyRequest:policy",
        "write",
        "Choose who may write to you: open, auto, contacts_only or block_all.",
        "ama contact policy contacts_only",
    ),
    Operation(
        "product ensure",
        "operations.across.products:ProductRequest:ensure",
        "write",
        "Make a product, which groups projects, unless it exists.",
        "ama product ensure webshop",
    ),
    Operation(
        "product link",
        "operations.across.products:ProductRequest:link",
        "write",
        "Make this project part of a product.",
        "ama product link webshop",
    ),
    Operation(
        "product search",
        "operations.across.products:ProductSearchRequest:search",
        "read",
        "Search the mail of all of a product's projects.",
        "ama product search --product webshop bd-42",
    ),
    Operation(
        "product inbox",
        "operations.across.products:ProductInboxRequest:inbox",
        "read",
        "Read the mail to your name in all of a product's projects.",
        "ama product inbox --product webshop --urgent",
    ),
    Operation(
        "slot acquire",
        "operations.across.slots:AcquireRequest:acquire",
        "write",
        "Take a build slot, or learn who has it.",
        "ama slot acquire frontend-build --ttl 30m --exclusive --withdraw-if-beaten",
    ),
    Operation(
        "slot renew",
        "operations.across.slots:RenewRequest:renew",
        "write",
        "Extend a build slot that you hold.",
        "ama slot renew frontend-build --extend 15m",
    ),
    Operation(
        "slot release",
        "operations.across.slots:SlotRequest:release",
        "write",
        "Release your lease on a build slot.",
        "ama slot release frontend-build",
    ),
)
