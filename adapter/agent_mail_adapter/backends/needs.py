"""What the rules need of a server, and which commands stop without it."""

from enum import StrEnum


class Need(StrEnum):
    """Each value ends the sentence "This Agent Mail has no way to ..."."""

    LEDGER = "make a project"
    PROJECTS = "list its projects"
    IDENTITY = "tell one mailbox from another"
    AGENTS = "list a project's agents"
    REGISTER = "register an agent"
    RESERVATIONS = "list reservations"
    RESERVE = "reserve"
    RENEW = "renew a reservation"
    RELEASE = "release a reservation"
    FORCE_RELEASE = "release another agent's reservation"
    SEND = "send mail"
    INBOX = "read an inbox without marking it read"
    OUTBOX = "read an outbox"
    THREAD = "read a thread"
    MESSAGE = "read a message"
    ACKNOWLEDGE = "acknowledge a message"
    ACKNOWLEDGEMENTS = "show acknowledgements"
    SEARCH = "search mail"
    CONTACTS = "ask for contact"
    PRODUCTS = "group projects into products"
    SLOTS = "take build slots"


MAIN_JOBS = {
    "register": (Need.AGENTS, Need.REGISTER),
    "reserve": (Need.AGENTS, Need.RESERVATIONS, Need.RESERVE),
    "check": (Need.AGENTS, Need.RESERVATIONS),
    "renew": (Need.AGENTS, Need.RESERVATIONS, Need.RENEW),
    "release": (Need.AGENTS, Need.RESERVATIONS, Need.RELEASE),
    "send": (Need.AGENTS, Need.SEND),
    "inbox": (Need.AGENTS, Need.INBOX),
    "thread": (Need.AGENTS, Need.THREAD),
    "ack": (Need.AGENTS, Need.MESSAGE, Need.ACKNOWLEDGE),
    "gate": (Need.AGENTS, Need.THREAD, Need.ACKNOWLEDGEMENTS),
}
"""A team cannot coordinate without these."""

JOBS = MAIN_JOBS | {
    "search": (Need.SEARCH,),
    "force-release": (Need.RESERVATIONS, Need.FORCE_RELEASE),
    "contact": (Need.CONTACTS,),
    "product": (Need.PRODUCTS,),
    "slot": (Need.SLOTS,),
}
