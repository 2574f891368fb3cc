"""Waking a waiter early, in any process. A bell is a named pipe.

Waiters also poll, so a bell that is missing or unheard only costs time.
"""

import os
import select
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress


@contextmanager
def listening(path: str) -> Iterator[Callable[[float], None]]:
    """Gives a `sleep` that ends when the bell rings. The caller removes the file."""
    with ExitStack() as cleanup:
        sleep: Callable[[float], None] = time.sleep
        if sys.platform != "win32":
            with suppress(OSError):
                os.mkfifo(path, 0o600)
                # Without a writer of its own, the pipe would read as ended after the first ring.
                pipe = os.open(path, os.O_RDWR | os.O_NONBLOCK)
                cleanup.callback(os.close, pipe)
                sleep = _sleep_on(pipe)
        yield sleep


def _sleep_on(pipe: int) -> Callable[[float], None]:
    watcher = select.poll()
    watcher.register(pipe, select.POLLIN)

    def sleep(seconds: float) -> None:
        if watcher.poll(seconds * 1000):
            os.read(pipe, 64)

    return sleep


def ring(path: str) -> None:
    if sys.platform != "win32":
        with suppress(OSError), open(os.open(path, os.O_RDWR | os.O_NONBLOCK), "wb", 0) as pipe:
            pipe.write(b"!")
