"""A `with` block and an `async with` block under a lease."""

from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress

from agent_mail_adapter.reservations.holding import Holding


@contextmanager
def block(holding: Holding, on_lost: Callable[[], object] | None) -> Iterator[Holding]:
    try:
        # In a thread, so that Ctrl-C cannot come between making rows and learning their ids.
        with ThreadPoolExecutor(1) as pool:
            taken = pool.submit(holding.take).result()
        if taken:
            holding.watch(on_lost)
            yield holding
    finally:
        receipt = holding.finish()
    receipt.raise_for_outcome()


@asynccontextmanager
async def async_block(holding: Holding) -> AsyncIterator[Holding]:
    from anyio import CancelScope, CapacityLimiter, from_thread, lowlevel, to_thread

    work, loop = CancelScope(), lowlevel.current_token()

    def cancel_work() -> None:
        with suppress(RuntimeError):  # The event loop is over, and the work with it.
            from_thread.run_sync(work.cancel, token=loop)

    try:
        if await to_thread.run_sync(holding.take, limiter=CapacityLimiter(1)):
            with work:
                holding.watch(cancel_work)
                yield holding
    finally:
        with CancelScope(shield=True):
            receipt = await to_thread.run_sync(holding.finish, limiter=CapacityLimiter(1))
    receipt.raise_for_outcome()
