"""What a client is told of a tool. Some clients put all of it into each request to their model.

Limits are left out: the request model still checks them, and its receipt names the one broken.
"""

from collections.abc import Collection
from typing import Any

from pydantic import BaseModel

from agent_mail_adapter.models.outcome import Outcome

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

_KEPT = ("type", "enum", "description")


def input_schema(model: type[BaseModel], omit: Collection[str]) -> Schema:
    whole = model.model_json_schema()
    whole.pop("description", None)
    return _compact(whole, whole.get("$defs", {}), omit)


def _compact(schema: Schema, definitions: Schema, omit: Collection[str] = ()) -> Schema:
    """References are spelled out and null is dropped, which some clients need as well."""
    compact = {key: schema[key] for key in _KEPT if key in schema}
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
