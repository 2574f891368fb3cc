"""Handles a caller that leaves before its call ends: by cancellation, Ctrl-C, or its own end."""

import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import TypeVar

from agent_mail_adapter.engine.call import Call

_T = TypeVar("_T")


class _Task:
    """Work in another thread, whose caller may leave before it has heard the result."""

    def __init__(self) -> None:
        self.is_cancelled = self._is_done = self.is_undoable = False
        self.undoings: deque[Callable[[], object]] = deque()

    def run(self, work: Callable[[], _T]) -> _T:
        _TASK.set(self)
        try:
            return work()
        finally:
            self._is_done = True
            if self.is_cancelled:
                self._undo()

    def cancel(self) -> None:
        self.is_cancelled = True
        if self._is_done and self.undoings:
            threading.Thread(target=self._undo, name="ama undoing").start()

    def _undo(self) -> None:
        with suppress(IndexError):  # Both threads may come here, and each undoing is popped once.
            while True:
                self.undoings.pop()()


_TASK: ContextVar[_Task | None] = ContextVar("task", default=None)
_UNDER_WAY: set[_Task] = set()


def is_cancelled() -> bool:
    """Tell whether the caller of this thread's work has stopped waiting."""
    task = _TASK.get()
    return task is not None and task.is_cancelled


@contextmanager
def cancellable(work: Callable[[], _T]) -> Iterator[Callable[[], _T]]:
    """Wrap the work for another thread. If the block is cancelled, any wait in it ends."""
    task = _Task()
    _UNDER_WAY.add(task)
    try:
        yield partial(task.run, work)
    except BaseException:
        task.cancel()
        raise
    finally:
        _UNDER_WAY.discard(task)
    if task.is_cancelled and task.is_undoable:  # By `cancel_all`, so its result is not true.
        raise InterruptedError("The call was cancelled, as this process is ending.")


def cancel_all() -> None:
    """Cancel all work, as a process that is about to end will answer nobody."""
    for task in _UNDER_WAY.copy():
        task.cancel()


def undo_if_unheard(call: Call, undo: Callable[[], object]) -> None:
    """Run `undo` after the call's receipt, if the caller was interrupted or cancelled by then."""

    def after_receipt(interruption: object, *_: object) -> None:
        if interruption:
            undo()

    call.cleanup.push(after_receipt)
    if task := _TASK.get():
        task.is_undoable = True
        task.undoings.append(undo)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C and SIGTERM until the block ends. Only the main thread gets them."""
    caught: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()

    def pass_on() -> None:
        if caught:
            signal.raise_signal(caught[0])

    with ExitStack() as restoring:
        restoring.callback(pass_on)
        for number in (signal.SIGINT, signal.SIGTERM) if is_main else ():
            if callable(handler := signal.getsignal(number)):
                restoring.callback(signal.signal, number, handler)
                signal.signal(number, lambda number, _: caught.append(number))
        yield
