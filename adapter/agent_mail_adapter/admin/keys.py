"""The operator key, which stands in for a person at a terminal. Only its hash is stored."""

import hashlib
import hmac
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from pydantic import Field

from agent_mail_adapter.admin import terminal
from agent_mail_adapter.admin.history import has_had_agents
from agent_mail_adapter.model.outcome import Verdict, invalid, ok, refused
from agent_mail_adapter.model.request import Option, Request, Variable
from agent_mail_adapter.operations.call import Call
from agent_mail_adapter.state import documents
from agent_mail_adapter.state.locks import turn
from agent_mail_adapter.state.operator_keys import FILE, FORMAT, Keys, load


class SetKeyRequest(Request):
    key_env: Annotated[Variable, Option(metavar="VAR")] = Field(
        description="The variable that holds the key, now and at each grant."
    )


@contextmanager
def editing(call: Call) -> Iterator[Keys]:
    with turn(call.home, FILE, call.deadline):
        before = load(call.home)
        keys = dict(before)
        yield keys
        if keys != before:
            documents.write(call.home, FILE, FORMAT, roots=keys)


def _value(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def _hashed(key: str, salt: str) -> str:
    return hashlib.scrypt(os.fsencode(key), salt=salt.encode(), n=2**14, r=8, p=1).hex()


def is_presented(call: Call) -> bool:
    """Whether the caller has the root's key. A wrong one is refused."""
    stored = load(call.home).get(call.binding.storage_root)
    if not stored or not (key := _value(stored["variable"])):
        return False
    if not hmac.compare_digest(_hashed(key, stored["salt"]).encode(), stored["hash"].encode()):
        raise refused("wrong_key", "The operator key given is not this root's.")
    return True


def set_key(call: Call, request: SetKeyRequest) -> Verdict:
    if not (key := _value(request.key_env)):
        raise invalid("key_env", "names a variable that is not set, or is empty")
    root = call.binding.storage_root
    with editing(call) as keys:
        if root in keys or has_had_agents(call):
            why = "has an operator key" if root in keys else "has had agents"
            terminal.confirm(
                [
                    f"Make the value of {request.key_env} the only operator key of {root}?",
                    "Whoever has it can grant every admin operation there.",
                ],
                call.deadline,
                without_terminal=refused(
                    "needs_terminal", f"This root {why}, so only a person at a terminal sets a key."
                ),
            )
            call.observed.append("A person confirmed at the terminal.")
        salt = os.urandom(16).hex()
        keys[root] = {"variable": request.key_env, "hash": _hashed(key, salt), "salt": salt}
    return ok(f"The operator key of {root} is set; keep {request.key_env} away from agents.")
