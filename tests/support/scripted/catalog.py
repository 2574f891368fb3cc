"""The tools that a scripted server lists."""

# Tool: the switch that makes it demand a token, the token's argument, and the agent's argument.
TOKENS = {
    "register_agent": ("register_needs_token", "registration_token", "name"),
    "whois": ("whois_needs_token", "registration_token", "agent_name"),
    "fetch_inbox": ("fetch_needs_token", "registration_token", "agent_name"),
    "send_message": ("send_needs_token", "sender_token", "sender_name"),
    "reply_message": ("send_needs_token", "sender_token", "sender_name"),
    "acknowledge_message": ("ack_needs_token", "registration_token", "agent_name"),
    "mark_message_read": ("ack_needs_token", "registration_token", "agent_name"),
    "file_reservation_paths": ("reserve_needs_token", "registration_token", "agent_name"),
    "renew_file_reservations": ("reserve_needs_token", "registration_token", "agent_name"),
    "release_file_reservations": ("reserve_needs_token", "registration_token", "agent_name"),
}
TEXT = {"type": "string"}
OPTIONAL_TEXT = {"anyOf": [TEXT, {"type": "null"}], "default": None}
ADDED_ARGUMENTS = [
    ("mark_read_parameter", "fetch_inbox", "mark_read", {"type": "boolean", "default": True}),
    ("unread_only", "fetch_inbox", "unread_only", {"type": "boolean", "default": False}),
    ("idempotency_key", "send_message", "idempotency_key", OPTIONAL_TEXT),
    *((switch, tool, argument, OPTIONAL_TEXT) for tool, (switch, argument, _) in TOKENS.items()),
]
# Tool: its switch, and its arguments besides project_key.
ADDED_TOOLS = {
    "list_agents": ("list_agents", {}),
    "retire_agent": ("retiring", {"agent_name": TEXT}),
    "get_message_delivery_receipt": ("delivery_receipt", {"message_id": {"type": "integer"}}),
    "check_file_reservation_conflicts": (
        "conflict_check",
        {"agent_name": TEXT, "paths": {"type": "array", "items": TEXT}},
    ),
}


def _editable(tool):
    schema = tool["inputSchema"]
    return tool | {"inputSchema": schema | {"properties": dict(schema["properties"])}}


def listed_tools(real_tools, on):
    tools = {tool["name"]: _editable(tool) for tool in real_tools}
    if "send_message" in tools:
        tools["send_message"]["description"] += "\n\nThis text is from another release."
    for switch, tool, argument, schema in ADDED_ARGUMENTS:
        if switch in on and tool in tools:
            tools[tool]["inputSchema"]["properties"][argument] = schema
    for name, (switch, arguments) in ADDED_TOOLS.items():
        if switch in on:
            properties = {"project_key": TEXT} | arguments
            tools[name] = {
                "name": name,
                "description": name.replace("_", " ").capitalize() + ".",
                "inputSchema": {
                    "type": "object",
                    "properties": properties,
                    "required": [*properties],
                },
            }
    return tools
