"""The table of operations. It feeds the command line, the MCP tools, schemas and reference.

Imports are most of a one-shot call's cost, so a subject is loaded when one of its names is used.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Protocol, TypeVar

from agent_mail_adapter.engine.operation import Operation


class _Named(Protocol):
    @property
    def name(self) -> str: ...


_Row = TypeVar("_Row", bound=_Named)
_Loader = Callable[[], Iterable[_Row]]


class Table(Mapping[str, _Row]):
    """Rows by name. Listing the names loads nothing."""

    def __init__(self) -> None:
        self.loaders: dict[str, _Loader[_Row]] = {}
        self._loaded: dict[str, _Row] = {}

    def loads(self, *names: str) -> Callable[[_Loader[_Row]], None]:
        """Declare the function that imports the rows with these names."""
        return lambda loader: self.loaders.update(dict.fromkeys(names, loader))

    def __getitem__(self, name: str) -> _Row:
        if name not in self._loaded:
            self._loaded.update({row.name: row for row in self.loaders[name]()})
        return self._loaded[name]

    def __contains__(self, name: object) -> bool:
        return name in self.loaders

    def __iter__(self) -> Iterator[str]:
        return iter(self.loaders)

    def __len__(self) -> int:
        return len(self.loaders)


OPERATIONS = Table[Operation[Any]]()
_Operations = Iterable[Operation[Any]]


def _with_notices(operations: _Operations) -> _Operations:
    """Have each tell its caller what it has lost, and who waits for it.

    A hook, or a step of some work, is not in this table: its receipt may never reach the agent.
    """
    from agent_mail_adapter.reservations.notices import tell

    return [operation.followed_by(tell) for operation in operations]


@OPERATIONS.loads("bind", "whoami", "agent-token", "agents")
def _project() -> _Operations:
    from agent_mail_adapter.project import operations

    return _with_notices(operations.OPERATIONS)


@OPERATIONS.loads(
    *("register", "reserve", "check", "reservations", "renew", "release"),
    *("force-release", "wait free"),
)
def _reservations() -> _Operations:
    from agent_mail_adapter.reservations import operations

    return _with_notices(operations.OPERATIONS)


@OPERATIONS.loads(
    *("send", "reply", "post", "threads", "thread", "inbox", "search", "ack", "gate"),
    *("wait ack", "wait mail", "contact request", "contact respond", "contact list"),
    "contact policy",
)
def _mail() -> _Operations:
    from agent_mail_adapter.mail import operations

    return _with_notices(operations.OPERATIONS)


@OPERATIONS.loads("coordinate")
def _coordinate() -> _Operations:
    from agent_mail_adapter.overview.coordinate import COORDINATE

    return [COORDINATE]


@OPERATIONS.loads("status", "abandon", "retire", "pickup")
def _overview() -> _Operations:
    from agent_mail_adapter.overview import operations

    return _with_notices(operations.OPERATIONS)


@OPERATIONS.loads("doctor")
def _doctor() -> _Operations:
    from agent_mail_adapter.overview.doctor import DOCTOR

    return [DOCTOR]


@OPERATIONS.loads("saved list", "saved restore", "saved forget")
def _saved_copies() -> _Operations:
    from agent_mail_adapter.overview import saved_copies

    return saved_copies.OPERATIONS


@OPERATIONS.loads("conflicts")
def _merge_conflicts() -> _Operations:
    from agent_mail_adapter.overview.merge_conflicts import CONFLICTS

    return [CONFLICTS]


@OPERATIONS.loads("audit list", "audit verify")
def _audit() -> _Operations:
    from agent_mail_adapter.audit import operations

    return operations.OPERATIONS


@OPERATIONS.loads(
    *("product ensure", "product link", "product search", "product inbox"),
    *("slot acquire", "slot renew", "slot release"),
)
def _products() -> _Operations:
    from agent_mail_adapter.products import operations

    return _with_notices(operations.OPERATIONS)


@OPERATIONS.loads(
    *("email inboxes", "email list", "email read", "email thread", "email draft"),
    *("email send", "email reply", "email abandon"),
)
def _hosted_email() -> _Operations:
    from agent_mail_adapter.hosted_email import operations

    return operations.OPERATIONS
