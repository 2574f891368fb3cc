"""The Python clients. Both have the same methods, written once, over the one synchronous core."""

from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Callable,
    Coroutine,
    Generator,
    Iterator,
    Mapping,
    Sequence,
)
from concurrent.futures import ThreadPoolExecutor
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from agent_mail_adapter.api.calls import ARGUMENTS, Duration, Path, Result, with_own_methods
from agent_mail_adapter.api.methods import Methods
from agent_mail_adapter.engine.cancelling import cancellable
from agent_mail_adapter.engine.run import Names, execute, record
from agent_mail_adapter.models.clock import DEFAULT_TIMEOUT
from agent_mail_adapter.models.outcome import invalid
from agent_mail_adapter.models.receipt import Receipt
from agent_mail_adapter.reservations.holding import Holding
from agent_mail_adapter.state.home import state_home
from agent_mail_adapter.state.journal import Exported
from agent_mail_adapter.table import OPERATIONS

if TYPE_CHECKING:
    from agent_mail_adapter.audit.feed import Feed

Entries = TypeVar("Entries")
"""A generator for `Client`, and an async one for `AsyncClient`."""


@contextmanager
def _held(holding: Holding, on_lost: Callable[[], object] | None) -> Iterator[Holding]:
    """Keep a reservation for a `with` block, and raise unless all of that was ok."""
    try:
        # In a thread, so that Ctrl-C cannot come between making rows and learning their ids.
        pool = ThreadPoolExecutor(1)
        taking = pool.submit(holding.take)
        pool.shutdown(wait=False)  # `finish` ends a wait in it, and waits for the rest.
        if taking.result():
            holding.watch(on_lost)
            yield holding
    finally:
        receipt = holding.finish()
    receipt.raise_for_outcome()


@asynccontextmanager
async def _held_async(holding: Holding) -> AsyncIterator[Holding]:
    """Keep a reservation for an `async with` block, which is cancelled if it is lost."""
    from anyio import CancelScope, CapacityLimiter, from_thread, lowlevel, to_thread

    work, loop = CancelScope(), lowlevel.current_token()

    def cancel_work() -> None:
        with suppress(RuntimeError):  # The event loop is over, and the work with it.
            from_thread.run_sync(work.cancel, token=loop)

    try:
        if await to_thread.run_sync(
            holding.take, abandon_on_cancel=True, limiter=CapacityLimiter(1)
        ):
            with work:
                holding.watch(cancel_work)
                yield holding
    finally:
        with CancelScope(shield=True):
            receipt = await to_thread.run_sync(holding.finish, limiter=CapacityLimiter(1))
    receipt.raise_for_outcome()


class _BaseClient(Methods[Result], Generic[Result, Entries]):
    """Every method ends in a receipt, and raises nothing for any outcome."""

    def __init__(
        self,
        *,
        project: Path,
        agent: str | None = None,
        timeout: Duration = DEFAULT_TIMEOUT,
        home: Path | None = None,
    ) -> None:
        """`timeout` bounds each whole call. `home` is the state folder, by default `$AMA_HOME`."""
        self.project = project
        self.agent = agent
        self.timeout = timeout
        self.home = state_home(home)

    def _execute(self, operation: str, fields: Mapping[str, Any], names: Names) -> Receipt:
        if operation not in OPERATIONS:
            cause = "is not known; give the words of its command, such as `wait free`"
            return record(operation, invalid("operation", cause), home=self.home)
        row = OPERATIONS[operation]
        # Where `agent` is a filter, as in `audit list`, the client's own name must not fill it.
        filters = {"agent": None} if row.agent_role == "not_caller" else {}
        return execute(row, self._completed(filters | dict(fields)), home=self.home, names=names)

    def _completed(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        common = {"project": self.project, "agent": self.agent, "timeout_seconds": self.timeout}
        return {name: value for name, value in (common | dict(fields)).items() if value is not None}

    def audit_export(
        self,
        *,
        after: int | None = None,
        follow: bool = False,
        by: str | None = None,
        thread: str | None = None,
        path: Path | None = None,
        outcome: str | None = None,
        since: datetime | Duration | None = None,
        until: datetime | Duration | None = None,
        limit: int | None = None,
        all_projects: bool = False,
    ) -> Entries:
        """Iterate over whole journal entries, oldest first; with `follow`, wait for new ones.

        Each has `seq`, `hash` and `entry`. Where one may have been missed, as when the journal was
        replaced, the iteration raises `OutcomeError`.
        """
        from agent_mail_adapter.audit.feed import Feed

        filters = {"agent": by, "thread": thread, "path": path, "outcome": outcome}
        scope = {"all_projects": all_projects, "since": since, "until": until, "limit": limit}
        fields = self._completed({**filters, **scope, "after": after, "follow": follow})
        return self._entries(Feed(fields, self.home, {**ARGUMENTS, "agent": "by"}))

    def _entries(self, feed: "Feed") -> Entries:
        raise NotImplementedError

    def _holding(
        self, paths: Sequence[Path], ttl: Duration, up_to: Duration | None, **terms: object
    ) -> Holding:
        fields = {"paths": paths, "ttl_seconds": ttl, "renew_up_to_seconds": up_to, **terms}
        return Holding("holding", self._completed(fields), self.home, ARGUMENTS)


@with_own_methods
class Client(_BaseClient[Receipt, Generator[Exported, None, None]]):
    """Coordinates one agent in one project. It keeps nothing open, so threads may share it."""

    def _run(self, operation: str, fields: Mapping[str, Any], names: Names) -> Receipt:
        return self._execute(operation, fields, names)

    def holding(
        self,
        paths: Sequence[Path],
        *,
        ttl: Duration,
        exclusive: bool,
        reason: str,
        wait: Duration | None = None,
        renew_up_to: Duration | None = None,
        heartbeat: Duration | None = None,
        stop_if_behind: bool = False,
        on_lost: Callable[[], object] | None = None,
    ) -> AbstractContextManager[Holding]:
        """Reserve for a `with` block, and then release exactly what that made.

        Unless all of it is ok, this raises `OutcomeError`; after a conflict the block does not run.
        A thread cannot be stopped from outside, so the block must mind `Holding.lost`, or give an
        `on_lost`, which another thread calls. With a `heartbeat`, a block that does not call
        `Holding.beat` that often counts as hung, and its reservation is given back.
        """
        holding = self._holding(
            paths,
            ttl,
            renew_up_to,
            exclusive=exclusive,
            reason=reason,
            stop_if_behind=stop_if_behind,
            wait_seconds=wait,
            heartbeat_seconds=heartbeat,
        )
        return _held(holding, on_lost)

    def _entries(self, feed: "Feed") -> Generator[Exported, None, None]:
        from agent_mail_adapter.audit.feed import each

        return each(feed)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Releases nothing: a reservation ends only when it is named."""


@with_own_methods
class AsyncClient(_BaseClient[Coroutine[Any, Any, Receipt], AsyncGenerator[Exported, None]]):
    """`Client` for asyncio and trio. A cancelled call still finishes, and journals its receipt."""

    async def _run(self, operation: str, fields: Mapping[str, Any], names: Names) -> Receipt:
        from anyio import CapacityLimiter, to_thread

        with cancellable(lambda: self._execute(operation, fields, names)) as work:
            # A limiter of its own: time spent queueing for a thread would escape the timeout.
            return await to_thread.run_sync(
                work, abandon_on_cancel=True, limiter=CapacityLimiter(1)
            )

    def holding(
        self,
        paths: Sequence[Path],
        *,
        ttl: Duration,
        exclusive: bool,
        reason: str,
        wait: Duration | None = None,
        renew_up_to: Duration | None = None,
        heartbeat: Duration | None = None,
        stop_if_behind: bool = False,
    ) -> AbstractAsyncContextManager[Holding]:
        """`Client.holding` for `async with`. The block is cancelled if the reservation ends."""
        holding = self._holding(
            paths,
            ttl,
            renew_up_to,
            exclusive=exclusive,
            reason=reason,
            stop_if_behind=stop_if_behind,
            wait_seconds=wait,
            heartbeat_seconds=heartbeat,
        )
        return _held_async(holding)

    def _entries(self, feed: "Feed") -> AsyncGenerator[Exported, None]:
        from agent_mail_adapter.audit.feed import each_async

        return each_async(feed)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        """Releases nothing: a reservation ends only when it is named."""
