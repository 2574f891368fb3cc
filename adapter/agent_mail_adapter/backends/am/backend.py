"""The `am` command, translated into the backend protocol. It has never met the real binary, so
nothing about it counts as proven, and no shortcut is on."""

import time
from collections.abc import Sequence
from typing import NoReturn

from agent_mail_adapter.backends.am.commands import Am
from agent_mail_adapter.backends.am.mail import INBOX_CAP, AmMail
from agent_mail_adapter.backends.am.process import Runner
from agent_mail_adapter.backends.am.syntax import Syntax
from agent_mail_adapter.backends.capabilities import AM, Need
from agent_mail_adapter.backends.ownership import require_unowned
from agent_mail_adapter.backends.protocol import Mark, Position, Reservation, lacks
from agent_mail_adapter.models.clock import Deadline, Instant
from agent_mail_adapter.models.outcome import refused
from agent_mail_adapter.state.bindings import Binding
from agent_mail_adapter.state.tables import State

_COMMANDS = {
    Need.LEDGER: "register",
    Need.PROJECTS: "projects",
    Need.IDENTITY: "projects",
    Need.AGENTS: "agents",
    Need.REGISTER: "register",
    Need.RESERVATIONS: "reservations",
    Need.RESERVE: "reserve",
    Need.RENEW: "renew",
    Need.RELEASE: "release",
    Need.FORCE_RELEASE: "force_release",
    Need.SEND: "send",
    Need.INBOX: "inbox",
    Need.THREAD: "inbox",
    Need.MESSAGE: "inbox",
    Need.ACKNOWLEDGE: "acknowledge",
    Need.ACKNOWLEDGEMENTS: "acknowledgements",
    Need.SEARCH: "search",
}


class AmBackend(AmMail):
    capabilities = AM._replace(inbox_cap=INBOX_CAP)

    def __init__(self, binding: Binding, deadline: Deadline, state: State) -> None:
        if not binding.database:
            require_unowned(binding.storage_root, None, deadline, beside_am=True)
            raise refused(
                "database_unknown",
                f"{binding.storage_root} is in use but has no storage.sqlite3, and `am` would "
                "start an empty mailbox; name the database with --database.",
            )
        if "?" in binding.database:
            raise refused("unusable_database", "`am` would cut the database's path at the `?`.")
        runner = Runner(binding.am or "", binding.storage_root, binding.database, deadline)
        runner.require_unowned()
        super().__init__(Am(runner, Syntax(runner, state)), binding, state)

    def close(self) -> None:
        self.am.runner.close()

    def discover(self) -> None:
        """Each command's syntax is read when it is first needed."""

    def sources(self, need: Need) -> list[str]:
        job = self.am.find(_COMMANDS[need]) if need in _COMMANDS else None
        return [f"am {job.words}"] if job else []

    def now(self) -> float:
        return time.time()

    def times_are_sound(self) -> bool:
        return True

    def database(self) -> str | None:
        return self.binding.database

    def home_of(self, name: str) -> str | None:
        return None

    def mark(self) -> Mark | None:
        return None

    def unchanged(self, mark: Mark, since: Instant | None) -> Mark | None:
        return None

    def advance(
        self, mark: Mark, tool: str, own: Sequence[Reservation], *, alone: bool
    ) -> Mark | None:
        return None

    def position(self) -> Position | None:
        return None

    def is_quiet(self, position: Position, agent: str) -> bool:
        return False

    def wants_agent_tokens(self) -> bool:
        return False

    def advertised(self) -> dict[str, object]:
        return {}

    def other_projects(self) -> NoReturn:
        raise lacks("mail across projects through `am`")

    def contacts(self) -> NoReturn:
        raise lacks("contacts through `am`")

    def read_marks(self) -> NoReturn:
        raise lacks("read marks through `am`")

    def thread_summaries(self) -> NoReturn:
        raise lacks("thread summaries through `am`")

    def products(self) -> NoReturn:
        raise lacks("product bus through `am`")

    def slots(self) -> NoReturn:
        raise lacks("build slots through `am`")
