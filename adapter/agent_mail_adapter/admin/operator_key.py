"""The operator key, which stands in for a person at a terminal. Only its hash is stored."""

import hashlib
import hmac
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from agent_mail_adapter.admin import terminal
from agent_mail_adapter.admin.mailbox import contents
from agent_mail_adapter.admin.mailbox.layout import PROJECTS
from agent_mail_adapter.admin.roots import has_had_agents
from agent_mail_adapter.backends.connect import open_backend
from agent_mail_adapter.backends.protocol import UNSHOWN
from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.models.outcome import Verdict, invalid, ok, refused
from agent_mail_adapter.models.request import Option, Request, Variable
from agent_mail_adapter.state import documents, unfinished
from agent_mail_adapter.state.bindings import Binding
from agent_mail_adapter.state.locks import turn
from agent_mail_adapter.state.operator_keys import FILE, FORMAT, Keys, load

_IN_ROOT = ".ama-operator-key.json"


def _database_has_agents(database: Path) -> bool:
    with contents.reading(database) as connection:
        is_made = "agents" in contents.table_names(connection)
        return is_made and bool(connection.execute("SELECT 1 FROM agents").fetchone())


def _server_has_agents(local: LocalContext, binding: Binding) -> bool:
    state = local.state.of(binding.mailbox)
    with closing(open_backend(binding, local.call.deadline, state, local.bindings)) as backend:
        keys = {binding.project_key, *(project.key for project in backend.projects())}
        return any(project and project.agents for project in map(backend.project, keys))


def _has_agents(local: LocalContext, binding: Binding) -> bool:
    root = Path(binding.storage_root)
    if has_had_agents(local, str(root)) or any(root.glob(f"{PROJECTS}/*/agents/*/profile.json")):
        return True
    if binding.database and Path(binding.database).is_file():
        return _database_has_agents(Path(binding.database))
    return bool(binding.url) and _server_has_agents(local, binding)


def _sign_of_use(local: LocalContext, binding: Binding) -> str | None:
    """Say how a root is in use, in words to follow "This root". What is unseen counts as use."""
    try:
        if work := unfinished.load(binding.storage_root):
            return f"has an unfinished {work.operation}"
        return "has had agents" if _has_agents(local, binding) else None
    except (Verdict, OSError, sqlite3.Error) as error:
        return f"cannot be seen to be unused ({str(error).rstrip('.')})"


class SetKeyRequest(Request):
    key_env: Annotated[Variable, Option(metavar="VAR")] = Field(
        description="The variable that holds the key, now and at each grant."
    )


@contextmanager
def _editing(local: LocalContext) -> Iterator[Keys]:
    with turn(local.call.home, FILE, local.call.deadline):
        before = load(local.call.home)
        keys = dict(before)
        yield keys
        if keys != before:
            documents.write(local.call.home, FILE, FORMAT, roots=keys)


def _value(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def _hashed(key: str, salt: str) -> str:
    return hashlib.scrypt(os.fsencode(key), salt=salt.encode(), n=2**14, r=8, p=1).hex()


def _fits(key: str, stored: dict[str, str]) -> bool:
    return hmac.compare_digest(_hashed(key, stored["salt"]).encode(), stored["hash"].encode())


def _of_root(root: str) -> dict[str, str] | None:
    """Read the root's own copy of the hash. It comes first, as anyone can make a state folder."""

    def parse(stored: Any) -> dict[str, str]:
        return {name: str(stored[name]) for name in ("hash", "salt")}

    is_there, otherwise = os.path.isfile(os.path.join(root, _IN_ROOT)), "run `ama-admin set-key`"
    return documents.read(root, _IN_ROOT, FORMAT, parse, otherwise) if is_there else None


def is_presented(local: LocalContext) -> bool:
    """Tell whether the caller has the root's key. A wrong one is refused."""
    root = local.binding.storage_root
    stored = load(local.call.home).get(root)
    if not stored or not (key := _value(stored["variable"])):
        return False
    if not _fits(key, _of_root(root) or stored):
        raise refused("wrong_key", "The operator key given is not this root's.")
    return True


def _confirm(local: LocalContext, variable: str, why: str) -> None:
    terminal.confirm(
        [
            f"Make the value of {variable} the only operator key of {local.binding.storage_root}?",
            "Whoever has it can grant every admin operation there.",
        ],
        local.call,
        without_terminal=refused(
            "needs_terminal", f"This root {why}, so only a person at a terminal sets a key."
        ),
    )
    local.call.observed.append("A person confirmed at the terminal.")


def set_key(local: LocalContext, request: SetKeyRequest) -> Verdict:
    """Store a key's hash. Only a person may replace one, or set one on a root in use."""
    if not (key := _value(request.key_env)):
        raise invalid("key_env", "names a variable that is empty")
    root = local.binding.storage_root
    with _editing(local) as keys:
        stored = _of_root(root) or keys.get(root)
        if stored and _fits(key, stored):
            salt = stored["salt"]
        else:
            if why := "has an operator key" if stored else _sign_of_use(local, local.binding):
                _confirm(local, request.key_env, why)
            salt = os.urandom(16).hex()
        hashed = {"hash": _hashed(key, salt), "salt": salt}
        if os.access(root, os.W_OK):
            documents.write(root, _IN_ROOT, FORMAT, **hashed)
        elif _of_root(root) not in (None, hashed):
            raise refused("root_not_writable", f"This user cannot replace the key in {root}.")
        else:
            local.call.not_observed.append(
                "The key's hash in the root, which this user cannot write."
            )
        keys[root] = {"variable": request.key_env, **hashed}
    return ok(f"The operator key of {root} is set; keep {request.key_env} away from agents.")


def follow(local: LocalContext, old: Binding, new: Binding) -> None:
    """Take the key along at a rebind. One set on an empty root must not open a used mailbox."""
    with _editing(local) as keys:
        if old.storage_root == new.storage_root or old.storage_root not in keys:
            return
        # A root with a hash of its own judges the key by that.
        is_judged = _of_root(new.storage_root)
        is_moved = old.mailbox == new.mailbox and new.fingerprint != UNSHOWN
        if is_moved or is_judged or not _sign_of_use(local, new):
            keys.setdefault(new.storage_root, keys[old.storage_root])
        else:
            local.call.observed.append("The operator key stays behind, as this mailbox is in use.")
