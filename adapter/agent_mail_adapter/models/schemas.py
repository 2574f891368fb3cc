"""JSON Schemas, generated from the models, and a quick check of journal entries against them.

jsonschema takes about a millisecond a receipt. The schema speaks only of structure, types and a few
fixed words, so receipts that agree in those have one verdict, which is worked out once.
"""

import json
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

from jsonschema import Draft202012Validator
from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from agent_mail_adapter.models.receipt import Receipt

_SHAPES_REMEMBERED = 2048


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class _NeverNull(_Untitled):
    """A receipt leaves out what does not apply."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])


def schema_of(model: type[BaseModel]) -> dict[str, Any]:
    generator = _NeverNull if model is Receipt else _Untitled
    return {
        "$schema": generator.schema_dialect,
        **model.model_json_schema(schema_generator=generator),
    }


@cache
def _validator() -> Draft202012Validator:
    receipt = schema_of(Receipt)
    text = {"type": "string"}
    return Draft202012Validator(
        {
            "$defs": receipt.pop("$defs", {}),
            "type": "object",
            "required": ["kind", "at"],
            "properties": {"kind": text, "at": text, "operation": text, "receipt": receipt},
            "if": {"properties": {"kind": {"const": "receipt"}}},
            "then": {"required": ["receipt"]},
            "else": {"required": ["operation"]},
        }
    )


def _words_in(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict):
        yield from schema.get("enum", [schema["const"]] if "const" in schema else [])
        schema = list(schema.values())
    if isinstance(schema, list):
        for part in schema:
            yield from _words_in(part)


@cache
def _fixed_words() -> frozenset[str]:
    return frozenset(_words_in(_validator().schema))


def _shape(value: Any, words: frozenset[str]) -> Any:
    """Return the value without what the schema cannot tell apart."""
    if isinstance(value, str):
        return value if value in words else ""
    if isinstance(value, dict):
        return {name: _shape(item, words) for name, item in value.items()}
    if isinstance(value, list):
        shapes = (_shape(item, words) for item in value)
        return list({repr(shape): shape for shape in shapes}.values())
    return 0 if type(value) is int else value


@lru_cache(_SHAPES_REMEMBERED)
def _fault(shape: str) -> str | None:
    error = next(_validator().iter_errors(json.loads(shape)), None)
    return f"fails `{error.validator}` at {error.json_path}" if error else None


def entry_fault(text: str) -> str | None:
    """Say what is wrong with an entry's JSON, as the end of a sentence."""
    try:
        entry = json.loads(text)
        if isinstance(entry, dict):  # Free-form, so they would only make more shapes.
            entry.pop("request", None)
            entry.pop("detail", None)
        return _fault(json.dumps(_shape(entry, _fixed_words())))
    except (ValueError, RecursionError):
        return "is not JSON"
