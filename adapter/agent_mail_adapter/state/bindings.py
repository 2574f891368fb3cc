"""The frozen choice of root, mode, endpoint and project key for each repository."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.state import documents
from agent_mail_adapter.state.locks import turn
from agent_mail_adapter.state.repository import Repository, same_folder

if TYPE_CHECKING:
    from agent_mail_adapter.models import typed

FORMAT = 2
FILE = "bindings.json"


class Binding(NamedTuple):
    repository: str
    """`Repository.identity`."""
    checkout: str
    project_key: str
    storage_root: str
    mode: Literal["mcp", "cli"]
    url: str | None = None
    am: str | None = None
    database: str | None = None
    token_env: str | None = None
    allow_plain_token: bool = False
    ca_file: str | None = None
    prefix: str | None = None
    idle_seconds: float | None = None
    slug: str = ""
    fingerprint: str = ""
    """What the server showed of this ledger at `bind`. Another value means another mailbox."""
    mailbox: str = ""
    """Scopes ids and send keys in the journal."""
    token_file: str | None = None

    def info(self, ledger: Literal["created", "joined"] | None = None) -> "typed.BindingInfo":
        return {
            "project_key": self.project_key,
            "storage_root": self.storage_root,
            "mode": self.mode,
            "url": self.url,
            "am": self.am,
            "database": self.database,
            "token_env": self.token_env,
            "token_file": self.token_file,
            "prefix": self.prefix,
            "ledger": ledger,
        }

    def owner(self) -> "typed.Owner":
        return {"mode": self.mode, "url": self.url}


def load(home: str) -> list[Binding]:
    def parse(stored: Any) -> list[Binding]:
        entries = documents.checked(stored["bindings"], list, "bindings")
        return [documents.record(Binding, entry) for entry in entries]

    otherwise = "run `ama-admin setup` or `ama bind` in each repository"
    return documents.read(home, FILE, FORMAT, parse, otherwise) or []


def find(bindings: list[Binding], repository: Repository) -> Binding | None:
    return next((b for b in bindings if same_folder(b.repository, repository.identity)), None)


@contextmanager
def editing(home: str, deadline: Deadline) -> Iterator[list[Binding]]:
    """Yield the bindings under a lock, and store changes to the list, whole or not at all."""
    with turn(home, FILE, deadline):
        before = load(home)
        bindings = list(before)
        yield bindings
        if bindings != before:
            documents.write(home, FILE, FORMAT, bindings=[each._asdict() for each in bindings])
