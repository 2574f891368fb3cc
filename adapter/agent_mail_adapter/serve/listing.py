"""What a client is told of the tools. Some clients put all of it into each request to their model.

Limits are left out: the request model still checks them, and its receipt names the one broken.
"""

from collections.abc import Collection, Sequence
from typing import Any

from mcp import types

from agent_mail_adapter.engine.operation import Operation
from agent_mail_adapter.models.outcome import Outcome
from agent_mail_adapter.serve import offer
from agent_mail_adapter.serve.offer import ServerOptions, tool_name

Schema = dict[str, Any]

OUTPUT_SCHEMA: Schema = {
    "type": "object",
    "properties": {
        "outcome": {"type": "string", "enum": [outcome.value for outcome in Outcome]},
        "code": {"type": "string"},
        "summary": {"type": "string"},
    },
    "required": ["outcome", "summary"],
}
"""What every reader needs. `schemas/receipt.json` has the rest, and is too long for each tool."""

MORE = "more"
"""The tool that calls the one named in its argument `tool`."""
_LISTED_SINGLY = ("whoami", "reserve", "wait free", "inbox", "ack", "saved restore")
"""The default tools that `MORE` does not stand for, such as those that the hooks' notices name."""

# No default tool describes the obvious arguments. A brief listing also leaves out the rare
# arguments, and the descriptions of the plain ones.
_OBVIOUS = ("id", "ids", "by", "limit", "message", "subject", "body", "urgent", "unread")
_RARE = (
    *("cc", "expect", "limit", "staged", "withdraw_if_beaten", "worktree"),
    *("all", "by", "full", "stop_if_behind", "take_over"),
)
_PLAIN = (
    *("program", "model", "task", "generate_name", "ttl_seconds", "extend_seconds", "reason"),
    *("reasons", "thread", "to", "to_all", "ack_required", "importance", "mark_read", "write"),
    *("require", "shared"),
)
_RARE_IN_SHORT = ("after", "task", "urgent")


def full_listing(operations: Sequence[Operation[Any]], options: ServerOptions) -> list[types.Tool]:
    """List a tool for each operation."""
    return [_tool(operation, _input_schema(operation, options)) for operation in operations]


def short_listing(operations: Sequence[Operation[Any]], options: ServerOptions) -> list[types.Tool]:
    """List a few tools singly, and the other default ones as `MORE`.

    A client adds up to 330 bytes of its own to each tool, so no wording makes twenty tools small.
    `MORE` takes their arguments side by side, since not every model fills an open object.
    """
    tools, folded, signatures = [], [], []
    arguments: Schema = {"tool": {"type": "string"}}
    for operation in operations:
        schema = _input_schema(operation, options)
        if operation.tool == "default":
            schema["properties"] = {
                name: {key: value for key, value in field.items() if key != "description"}
                for name, field in schema["properties"].items()
                if name not in _RARE_IN_SHORT
            }
        if operation.tool != "default" or operation.name in _LISTED_SINGLY:
            tools.append(_tool(operation, schema))
            continue
        folded.append(operation)
        arguments |= schema["properties"]
        required = schema.get("required", [])
        optional = [f"{name}?" for name in schema["properties"] if name not in (*required, "agent")]
        signatures.append(f"{tool_name(operation.name)}({','.join([*required, *optional])})")
    more = types.Tool(
        name=MORE,
        description=f"Call the `tool` named: {' '.join(signatures)}",
        input_schema={"type": "object", "properties": arguments, "required": ["tool"]},
        output_schema=OUTPUT_SCHEMA,
        annotations=_hints(folded),
    )
    return [*tools, more]


def _tool(operation: Operation[Any], schema: Schema) -> types.Tool:
    return types.Tool(
        name=tool_name(operation.name),
        description=operation.summary.replace("--agent", "agent"),
        input_schema=schema,
        output_schema=OUTPUT_SCHEMA,
        annotations=_hints([operation]),
    )


def _hints(operations: Sequence[Operation[Any]]) -> types.ToolAnnotations:
    """Give MCP's hints for a tool that may run any of these operations."""
    return types.ToolAnnotations(
        read_only_hint=not any(each.writes for each in operations),
        destructive_hint=any(each.effect == "change" for each in operations),
        idempotent_hint=all(not each.writes or each.is_repeatable for each in operations),
        open_world_hint=any(each.tool == "email" for each in operations),
    )


def _input_schema(operation: Operation[Any], options: ServerOptions) -> Schema:
    has_caller = operation.agent_role != "not_caller"
    omitted = [*offer.FIXED_AT_START, *offer.NEVER_OFFERED]
    if options.is_brief and operation.tool == "default":
        omitted += _RARE
    if has_caller and "agent" in options.fields:
        omitted += ["agent", "generate_name"]
    elif options.is_brief and operation.agent_role == "incidental":
        omitted.append("agent")
    whole = operation.request.model_json_schema()
    whole.pop("description", None)
    schema = _compact(whole, whole.get("$defs", {}), omitted)
    for name, field in schema["properties"].items():
        is_plain = name in _OBVIOUS or (name in _PLAIN and options.is_brief)
        is_explained = name == "agent" and has_caller  # By the instructions.
        if is_explained or (is_plain and operation.tool == "default"):
            field.pop("description", None)
        if name in offer.WAITS and options.is_brief:
            field["description"] = f"Waits {offer.LONGEST_WAIT} at most."
    required = [n for n in schema.pop("required", ()) if n != "agent" or not options.by_session]
    return schema | ({"required": required} if required else {})


def _compact(schema: Schema, definitions: Schema, omit: Collection[str] = ()) -> Schema:
    """Keep only types and descriptions. Some clients also cannot take references or null."""
    compact: Schema = {key: schema[key] for key in ("type", "enum", "description") if key in schema}
    if "$ref" in schema:
        return _compact(definitions[schema["$ref"].rpartition("/")[2]], definitions) | compact
    if "anyOf" in schema:
        kinds = [_compact(kind, definitions) for kind in schema["anyOf"]]
        kinds = [k for i, k in enumerate(kinds) if k != {"type": "null"} and k not in kinds[:i]]
        return (kinds[0] if len(kinds) == 1 else {"anyOf": kinds}) | compact
    if "const" in schema:
        compact["enum"] = [schema["const"]]
    if "items" in schema:
        compact["items"] = _compact(schema["items"], definitions)
    if "properties" in schema:
        compact["properties"] = {
            name: _compact(field, definitions)
            for name, field in schema["properties"].items()
            if name not in omit
        }
    if required := [name for name in schema.get("required", ()) if name not in omit]:
        compact["required"] = required
    return compact
