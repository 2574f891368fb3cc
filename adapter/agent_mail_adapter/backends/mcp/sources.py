"""Every known source of each thing that the rules need, in order of preference."""

from agent_mail_adapter.backends.needs import Need

INBOXES = "every inbox"
"""The one source that is neither a tool nor a resource. It needs `Need.INBOX` and the root."""

# A resource's name ends in a slash if a value follows it.
SOURCES: dict[Need, tuple[str, ...]] = {
    Need.LEDGER: ("ensure_project",),
    Need.PROJECTS: ("resource://projects", "resource://tooling/projects"),
    Need.IDENTITY: (
        "resource://project/",
        "resource://projects",
        "resource://tooling/projects",
        "ensure_project",
    ),
    Need.AGENTS: ("resource://project/", "resource://agents/", "list_agents"),
    Need.REGISTER: ("register_agent",),
    Need.RESERVATIONS: ("resource://file_reservations/",),
    Need.RESERVE: ("file_reservation_paths",),
    Need.RENEW: ("renew_file_reservations",),
    Need.RELEASE: ("release_file_reservations",),
    Need.FORCE_RELEASE: ("force_release_file_reservation",),
    Need.SEND: ("send_message",),
    Need.INBOX: ("fetch_inbox", "resource://inbox/"),
    Need.OUTBOX: ("resource://outbox/",),
    Need.THREAD: ("resource://thread/", INBOXES),
    Need.MESSAGE: ("resource://message/", "resource://thread/", INBOXES),
    Need.ACKNOWLEDGE: ("acknowledge_message",),
    Need.ACKNOWLEDGEMENTS: ("get_message_delivery_receipt", "resource://views/ack-required/"),
    Need.SEARCH: ("search_messages",),
    Need.CONTACTS: ("request_contact",),
    Need.PRODUCTS: ("ensure_product",),
    Need.SLOTS: ("acquire_build_slot",),
}
