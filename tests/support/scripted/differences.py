"""The ways in which later releases differ from upstream. Each works alone and in any mix."""

DIFFERENCES = {
    # Endpoints and lists
    "api_endpoint": "The endpoint is /api/, and /mcp/ is not found.",
    "both_endpoints": "Both /api/ and /mcp answer.",
    "empty_cursor": "The tool and template lists have an empty nextCursor in the middle.",
    "no_template_list": "resources/templates/list answers 'Method not found'.",
    # Queries
    "query_templates": "Every resource is a template with {?params}, and resources/list is empty.",
    "plain_queries_only": "A plain query works, advertised or not. An encoded one is an error.",
    # Resources that may be missing
    "no_projects": "There is no list of projects.",
    "projects_moved": "The list of projects is at tooling/projects.",
    "no_project": "There is no project/{slug}.",
    "no_agents": "There is no agents/{project_key}.",
    "no_message": "There is no message/{message_id}.",
    "no_thread": "There is no thread/{thread_id}.",
    "no_outbox": "There is no outbox/{agent}.",
    "no_inbox": "There is no inbox/{agent}, and no mailbox resource.",
    "no_ack_view": "There is no views/ack-required/{agent}, and no other view of what is owed.",
    "no_metrics": "There is no tooling/metrics.",
    # Projects and agents
    "bare_ensure_project": "ensure_project returns only slug and human_key.",
    "projects_renumbered": "Every project has another id, as after a rebuild from the archive.",
    "list_agents": "The tool list_agents(project_key) exists.",
    "invalid_names_rejected": "A name outside the server's list is an error, and is not replaced.",
    "retiring": "After retire_agent or 24 idle hours, an agent takes no mail until it registers.",
    # Agents' tokens. A server that demands them also issues them.
    "tokens_issued": "Registering returns a registration_token, the same one each time.",
    "register_needs_token": "Registering an existing agent needs its registration_token.",
    "whois_needs_token": "whois needs the registration_token of the agent asked about.",
    "fetch_needs_token": "fetch_inbox needs registration_token.",
    "send_needs_token": "Sending and replying need sender_token.",
    "ack_needs_token": "Acknowledging and marking as read need registration_token.",
    "reserve_needs_token": "Reserving, renewing and releasing need registration_token.",
    "resources_need_token": "An agent's inbox, outbox and views need agent_token= in the query.",
    "errors_echo_token": "Errors repeat the token that a call gave, or the whole URI of a read.",
    # Reservations
    "paged_reservations": "A listing takes limit and offset, and has at most page_cap rows.",
    "offset_ignored": "A listing has at most page_cap rows, and its offset has no effect.",
    "conflict_check": "The tool check_file_reservation_conflicts exists.",
    "conflicts_withheld": "A conflicting path is withheld, and the rest are granted.",
    "ended_rows_deleted": "Released and expired reservations are in no listing.",
    "released_zero": "A release that worked says released: 0.",
    "microsecond_times": "A reservation's times are integer microseconds.",
    # Reading mail
    "delivery_receipt": "The tool get_message_delivery_receipt exists.",
    "ack_view_cut_first": "The ack-required view applies its limit before its filter.",
    "fetch_marks_read": "fetch_inbox marks mail as read, though its description denies it.",
    "mark_read_parameter": "fetch_inbox marks mail as read unless mark_read is false.",
    "unread_only": "fetch_inbox takes unread_only.",
    "threads_capped": "A thread shows only its first 100 messages.",
    "message_ids_reused": "Each message id names the message before, as after a rebuild.",
    # Sending
    "first_message_dropped": "A first message becomes a contact request, and no error says so.",
    "idempotency_key": "send_message takes idempotency_key, and a repeat gets the first reply.",
    "message_id_only": "The reply to a send has message_id and no deliveries.",
    "unknown_recipient_created": "A send to an unknown name creates that agent and succeeds.",
    # Errors
    "json_errors": "The text of a tool's error is JSON: {error: {type, message}}.",
    "strict_arguments": "Null and unknown arguments are rejected.",
}

_FEBRUARY = frozenset({"api_endpoint", "query_templates", "tokens_issued"})

# A resource of which nothing is known counts as missing.
PROFILES = {
    "february": _FEBRUARY,
    "later-python": _FEBRUARY
    | {
        "both_endpoints",
        "plain_queries_only",
        "projects_moved",
        "no_project",
        "bare_ensure_project",
        "retiring",
        "register_needs_token",
        "whois_needs_token",
        "fetch_needs_token",
        "send_needs_token",
        "ack_needs_token",
        "resources_need_token",
        "errors_echo_token",
        "unread_only",
    },
    "rust": frozenset(
        {
            "plain_queries_only",
            "no_projects",
            "no_project",
            "no_agents",
            "bare_ensure_project",
            "list_agents",
            "invalid_names_rejected",
            "tokens_issued",
            "paged_reservations",
            "conflict_check",
            "conflicts_withheld",
            "ended_rows_deleted",
            "released_zero",
            "microsecond_times",
            "delivery_receipt",
            "ack_view_cut_first",
            "mark_read_parameter",
            "unread_only",
            "threads_capped",
            "idempotency_key",
            "unknown_recipient_created",
            "json_errors",
            "strict_arguments",
        }
    ),
}

_IMPLIED = {
    "offset_ignored": "paged_reservations",
    "mark_read_parameter": "fetch_marks_read",
    "resources_need_token": "tokens_issued",
} | {name: "tokens_issued" for name in DIFFERENCES if name.endswith("_needs_token")}


def with_implied(differences):
    return differences | {_IMPLIED[name] for name in differences if name in _IMPLIED}
