"""JSON Schemas, generated from the models."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from agent_mail_adapter.models.receipt import Receipt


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
