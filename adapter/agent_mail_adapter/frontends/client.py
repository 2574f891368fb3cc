"""The Python clients. Both have the same methods, written once, over the one synchronous core."""

import os
import threading
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from datetime import datetime, timedelta
from typing import Any, Generic, Literal, Self, TypeVar

from agent_mail_adapter.frontends.running.blocks import async_block, block
from agent_mail_adapter.frontends.running.holding import Holding
from agent_mail_adapter.model.outcome import invalid
from agent_mail_adapter.model.receipt import Receipt
from agent_mail_adapter.model.request import DEFAULT_TIMEOUT
from agent_mail_adapter.operations.engine import execute, record
from agent_mail_adapter.operations.glances import PAUSE
from agent_mail_adapter.operations.table import OPERATIONS
from agent_mail_adapter.state.home import state_home

Duration = timedelta | float | str
Path = str | os.PathLike[str]
Importance = Literal["low", "normal", "high", "urgent"]
_R = TypeVar("_R")


class _Operations(Generic[_R]):
    """Every method ends in a receipt, and raises nothing for any outcome.

    `timeout` bounds each whole call. `home` is the state folder, by default `$AMA_HOME`.
    """

    def __init__(
        self,
        *,
        project: Path,
        agent: str | None = None,
        timeout: Duration = DEFAULT_TIMEOUT,
        home: Path | None = None,
    ) -> None:
        self.project = project
        self.agent = agent
        self.timeout = timeout
        self.home = state_home(home)

    def call(self, operation: str, /, **fields: Any) -> _R:
        """Run any operation by name, with the fields of its request schema."""
        raise NotImplementedError

    def _execute(self, operation: str, fields: Mapping[str, Any]) -> Receipt:
        if operation not in OPERATIONS:
            return record(operation, invalid("operation", "is not known"), home=self.home)
        return execute(OPERATIONS[operation], self._completed(fields), home=self.home)

    def _completed(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        common = {"project": self.project, "agent": self.agent, "timeout_seconds": self.timeout}
        return {name: value for name, value in (common | dict(fields)).items() if value is not None}

    def _holding(
        self, paths: Sequence[Path], ttl: Duration, up_to: Duration | None, **terms: object
    ) -> Holding:
        fields = {"paths": paths, "ttl_seconds": ttl, "renew_up_to_seconds": up_to, **terms}
        return Holding("holding", self._completed(fields), self.home)

    def bind(
        self,
        *,
        storage_root: Path,
        url: str | None = None,
        am: Path | None = None,
        token_env: str | None = None,
        allow_plain_token: bool = False,
        ca_file: Path | None = None,
        database: Path | None = None,
        project_key: Path | None = None,
        prefix: str | None = None,
        idle_limit: Duration | None = None,
    ) -> _R:
        """Freeze the storage root, endpoint and project key for this repository."""
        return self.call(
            "bind",
            storage_root=storage_root,
            url=url,
            am=am,
            token_env=token_env,
            allow_plain_token=allow_plain_token,
            ca_file=ca_file,
            database=database,
            project_key=project_key,
            prefix=prefix,
            idle_seconds=idle_limit,
        )

    def register(
        self,
        *,
        program: str,
        model: str,
        task: str | None = None,
        generate_name: bool = False,
        worktree: Path | None = None,
    ) -> _R:
        """Register this client's agent. A generated name is in the receipt's `agent`."""
        profile = {"program": program, "model": model, "task": task}
        return self.call("register", **profile, generate_name=generate_name, worktree=worktree)

    def reserve(
        self,
        paths: Sequence[Path],
        *,
        ttl: Duration,
        exclusive: bool,
        reason: str,
        withdraw_if_beaten: bool = False,
    ) -> _R:
        """Reserve every path, or none if another agent's reservation overlaps one."""
        return self.call(
            "reserve",
            paths=paths,
            ttl_seconds=ttl,
            exclusive=exclusive,
            reason=reason,
            withdraw_if_beaten=withdraw_if_beaten,
        )

    def check(
        self,
        paths: Sequence[Path] = (),
        *,
        require: Literal["held", "unclaimed"] | None = None,
        staged: bool = False,
    ) -> _R:
        """Check that this agent holds the paths, or that no other agent does."""
        return self.call("check", paths=paths, require=require, staged=staged)

    def reservations(self) -> _R:
        """List the project's live reservations."""
        return self.call("reservations")

    def renew(self, ids: Sequence[int], *, extend: Duration) -> _R:
        """Add time to this agent's reservations."""
        return self.call("renew", ids=ids, extend_seconds=extend)

    def release(self, ids: Sequence[int]) -> _R:
        """Release exactly these reservations of this agent."""
        return self.call("release", ids=ids)

    def force_release(self, id: int, *, holder: str, note: str) -> _R:
        """Release the reservation of an agent that the server counts as idle."""
        return self.call("force-release", id=id, holder=holder, note=note)

    def send(
        self,
        *,
        thread: str,
        to: Sequence[str],
        subject: str,
        body: str,
        cc: Sequence[str] = (),
        ack_required: bool = False,
        importance: Importance = "normal",
        key: str | None = None,
    ) -> _R:
        """Send one message. With a `key`, a repeat returns the first message."""
        letter = {"thread": thread, "to": to, "cc": cc, "subject": subject, "body": body}
        return self.call(
            "send", **letter, ack_required=ack_required, importance=importance, key=key
        )

    def reply(
        self,
        *,
        thread: str,
        message: int,
        to: Sequence[str],
        body: str,
        cc: Sequence[str] = (),
        ack_required: bool = False,
        importance: Importance = "normal",
        key: str | None = None,
    ) -> _R:
        """Answer a message on its thread. This does not acknowledge it."""
        letter = {"thread": thread, "to": to, "cc": cc, "message": message, "body": body}
        return self.call(
            "reply", **letter, ack_required=ack_required, importance=importance, key=key
        )

    def thread(self, thread: str) -> _R:
        """Read a thread."""
        return self.call("thread", thread=thread)

    def inbox(
        self,
        *,
        thread: str | None = None,
        urgent: bool = False,
        after: int | None = None,
        limit: int | None = None,
    ) -> _R:
        """Read this agent's mail, without marking it read."""
        return self.call("inbox", thread=thread, urgent=urgent, after=after, limit=limit)

    def search(self, query: str, *, limit: int | None = None) -> _R:
        """Search subjects and bodies, with plain terms or FTS5 syntax."""
        return self.call("search", query=query, limit=limit)

    def ack(self, *, thread: str, message: int) -> _R:
        """Acknowledge a message that was sent to this agent."""
        return self.call("ack", thread=thread, message=message)

    def gate(self, *, thread: str, expect: Sequence[tuple[int, str]] = ()) -> _R:
        """Prove the thread's acknowledgements, or only the (message, recipient) pairs named."""
        return self.call("gate", thread=thread, expect=expect)

    def wait_ack(
        self, *, thread: str, for_: Duration, expect: Sequence[tuple[int, str]] = ()
    ) -> _R:
        """Wait until `gate` would be ok. Running out of time is `ack_pending`."""
        return self.call("wait ack", thread=thread, expect=expect, for_seconds=for_)

    def wait_mail(
        self,
        *,
        for_: Duration,
        thread: str | None = None,
        urgent: bool = False,
        after: int | None = None,
        limit: int | None = None,
    ) -> _R:
        """Wait until `inbox` would show mail. Running out of time has the code `no_mail`."""
        filters = {"thread": thread, "urgent": urgent, "after": after, "limit": limit}
        return self.call("wait mail", **filters, for_seconds=for_)

    def wait_free(self, paths: Sequence[Path], *, for_: Duration, shared: bool = False) -> _R:
        """Wait until no other agent holds the paths. Running out of time is `conflict`."""
        return self.call("wait free", paths=paths, shared=shared, for_seconds=for_)

    def coordinate(self, request: Mapping[str, Any]) -> _R:
        """Run the whole flow. The client's project and agent fill in what the request omits."""
        return self.call("coordinate", **request)

    def status(self) -> _R:
        """What this agent holds, lost, owes and awaits; without an agent, the whole project."""
        return self.call("status")

    def doctor(self) -> _R:
        """Check the set-up without changing it, and say what to do about each fault."""
        return self.call("doctor")

    def audit_list(
        self,
        *,
        by: str | None = None,
        thread: str | None = None,
        path: Path | None = None,
        outcome: str | None = None,
        since: datetime | Duration | None = None,
        until: datetime | Duration | None = None,
        limit: int | None = None,
    ) -> _R:
        """List this project's journal entries. A duration counts back from now."""
        filters = {"thread": thread, "path": path, "outcome": outcome}
        return self.call("audit list", agent=by, **filters, since=since, until=until, limit=limit)

    def audit_verify(self) -> _R:
        """Check the journal's hash chain and the schema of every receipt."""
        return self.call("audit verify")

    def abandon(self, *, write: int | None = None, key: str | None = None) -> _R:
        """Give up on a write whose fate is unknown, so that it may be made again."""
        return self.call("abandon", write=write, key=key)


class Client(_Operations[Receipt]):
    """Coordinates one agent in one project. It keeps nothing open, so threads may share it."""

    def call(self, operation: str, /, **fields: Any) -> Receipt:
        return self._execute(operation, fields)

    def holding(
        self,
        paths: Sequence[Path],
        *,
        ttl: Duration,
        exclusive: bool,
        reason: str,
        renew_up_to: Duration | None = None,
        on_lost: Callable[[], object] | None = None,
    ) -> AbstractContextManager[Holding]:
        """Reserve for a `with` block, and then release exactly what that made.

        Unless all of it is ok, this raises `OutcomeError`; after a conflict the block does not run.
        A thread cannot be stopped from outside, so the block must mind `Holding.lost`, or give an
        `on_lost`, which another thread calls.
        """
        holding = self._holding(paths, ttl, renew_up_to, exclusive=exclusive, reason=reason)
        return block(holding, on_lost)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Releases nothing: a reservation ends only when it is named."""


class AsyncClient(_Operations[Coroutine[Any, Any, Receipt]]):
    """`Client` for asyncio and trio. A cancelled call still finishes, and journals its receipt."""

    async def call(self, operation: str, /, **fields: Any) -> Receipt:
        from anyio import CapacityLimiter, to_thread

        abandoned = threading.Event()

        def work() -> Receipt:
            PAUSE.set(lambda _, seconds: abandoned.wait(seconds))  # A cancelled wait ends.
            return self._execute(operation, fields)

        try:
            # A limiter of its own: time spent queueing for a thread would escape the timeout.
            return await to_thread.run_sync(
                work, abandon_on_cancel=True, limiter=CapacityLimiter(1)
            )
        finally:
            abandoned.set()

    def holding(
        self,
        paths: Sequence[Path],
        *,
        ttl: Duration,
        exclusive: bool,
        reason: str,
        renew_up_to: Duration | None = None,
    ) -> AbstractAsyncContextManager[Holding]:
        """`Client.holding` for `async with`. The block is cancelled if the lease ends."""
        holding = self._holding(paths, ttl, renew_up_to, exclusive=exclusive, reason=reason)
        return async_block(holding)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        """Releases nothing: a reservation ends only when it is named."""
