"""What `dir()`, `help()` and mocks see of the Python API."""

import inspect
import pydoc
from enum import Enum
from typing import get_args, get_type_hints
from unittest.mock import create_autospec

import anyio
import pytest
from pydantic import BaseModel

import agent_mail_adapter
from agent_mail_adapter import AsyncClient, Client, Receipt, admin
from agent_mail_adapter.admin import Admin
from agent_mail_adapter.table import OPERATIONS

METHODS = ["call", *(name.replace(" ", "_").replace("-", "_") for name in OPERATIONS)]


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def types_in(annotation, found):
    is_class = inspect.isclass(annotation)
    if is_class and issubclass(annotation, BaseModel | Enum) and annotation not in found:
        found.add(annotation)
        for name in getattr(annotation, "model_fields", ()):
            types_in(get_type_hints(annotation)[name], found)
    for argument in get_args(annotation):
        types_in(argument, found)
    return found


@pytest.mark.parametrize("package", [agent_mail_adapter, admin])
def test_a_package_lists_its_exports(package):
    assert public(package) == {getattr(package, name).__name__ for name in package.__all__}


def test_every_type_that_a_receipt_can_hold_is_exported():
    held = types_in(Receipt, set())
    assert {"Attachment", "Outcome"} <= {kind.__name__ for kind in held}
    assert held <= {getattr(agent_mail_adapter, name) for name in agent_mail_adapter.__all__}


def test_both_clients_have_every_operation_and_only_the_async_one_is_async():
    assert public(Client) == public(AsyncClient) == {*METHODS, "holding", "audit_export"}
    for name in METHODS:
        plain, awaited = getattr(Client, name), getattr(AsyncClient, name)
        assert inspect.iscoroutinefunction(awaited)
        assert not inspect.iscoroutinefunction(plain)
        assert inspect.signature(plain) == inspect.signature(awaited)
        assert inspect.signature(plain).return_annotation is Receipt
    assert not inspect.iscoroutinefunction(AsyncClient.holding)


@pytest.mark.parametrize("kind", [Client, AsyncClient, Admin])
def test_help_explains_every_method(kind):
    page = pydoc.plain(pydoc.render_doc(kind))
    for name in public(kind):
        assert f" {name}(self" in page
        assert getattr(kind, name).__doc__.splitlines()[0] in page
    assert ("async reserve(self" in page) == (kind is AsyncClient)


def test_a_mock_checks_arguments_and_is_awaited_like_the_client():
    plain, awaited, operator = (
        create_autospec(kind, instance=True) for kind in (Client, AsyncClient, Admin)
    )
    awaited.release.return_value = "released"
    assert anyio.run(lambda: awaited.release([1])) == "released"
    awaited.release.assert_awaited_once_with([1])
    for method in (plain.release, awaited.release, operator.reset):
        with pytest.raises(TypeError):
            method(everything=True)
