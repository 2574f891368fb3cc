import json
import pkgutil
from importlib import import_module
from typing import Any

import agent_mail_adapter
from agent_mail_adapter.engine.run import record, redacted
from agent_mail_adapter.models.outcome import ok
from agent_mail_adapter.models.receipt import (
    DICT_MODELS,
    PRIVATE,
    Plain,
    Private,
    Receipt,
    Value,
    marks_and_model,
    parts_of,
)
from agent_mail_adapter.models.request import Request
from agent_mail_adapter.state.journal import digest


def with_subclasses(model):
    return [model, *(found for sub in model.__subclasses__() for found in with_subclasses(sub))]


def fields_under(*models):
    """Each field of these models and of the records that they hold, with its marks."""
    waiting, seen = list(models), set()
    while waiting:
        if (model := waiting.pop()) in seen:
            continue
        seen.add(model)
        for name, field in model.model_fields.items():
            marks, inner = marks_and_model(model, name)
            waiting += [inner] if inner else []
            yield model, name, field, marks


def unmarked(*models):
    return {
        f"{model.__module__}.{model.__name__}.{name}"
        for model, name, field, marks in fields_under(*models)
        if not marks and any(part in (str, Any, object) for part in parts_of(field.annotation))
    }


def every_model():
    for module in pkgutil.walk_packages(agent_mail_adapter.__path__, "agent_mail_adapter."):
        if not module.name.endswith("__main__"):
            import_module(module.name)
    requests = [m for m in with_subclasses(Request) if not m.__module__.startswith("tests")]
    return [Receipt, *DICT_MODELS.values(), *requests]


def test_every_text_field_of_a_receipt_or_request_has_a_mark():
    """Give it a type such as Plain, Private or Foreign, from models/receipt.py."""
    assert unmarked(*every_model()) == set()


def test_a_text_field_without_a_mark_is_found_at_any_depth():
    class Inner(Value):
        notes: tuple[str, ...] | None = None

    class Outer(Value):
        name: Plain
        inner: tuple[Inner, ...] = ()

    assert unmarked(Outer) == {f"{__name__}.Inner.notes"}


def test_bodies_and_grants_are_private_wherever_they_are():
    names = {"body", "html", "text", "grant", "key_points", "action_items", "code_references"}
    for model, name, field, marks in fields_under(*every_model()):
        if str in parts_of(field.annotation) and name != "email":
            assert (PRIVATE in marks) is (name in names), (model, name)


def test_the_mark_decides_what_is_journaled_and_not_the_name():
    class Inner(Value):
        secrets: tuple[Private, ...]
        body: Plain

    class Outer(Value):
        inner: tuple[Inner, ...] | None = None

    content = {"inner": [{"secrets": ["a", "b"], "body": "c"}]}
    kept = {"inner": [{"secrets": [digest("a"), digest("b")], "body": "c"}]}
    assert redacted(Outer, content) == kept


def test_a_dict_field_whose_model_is_unknown_is_private_throughout(monkeypatch):
    monkeypatch.delitem(DICT_MODELS, "email", raising=False)
    receipt = record("email read", ok("Read.", email={"message": {"words": "Pay"}}))
    kept = redacted(Receipt, json.loads(receipt.to_json()))
    assert kept["email"] == {"message": {"words": digest("Pay")}}
