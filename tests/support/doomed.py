"""Calls in processes of their own, forked from one that has already imported the adapter."""

import multiprocessing
import os
import signal

from agent_mail_adapter import Receipt
from agent_mail_adapter.backends.mcp.rpc import Rpc
from agent_mail_adapter.engine import run
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.state.cache import Cache
from agent_mail_adapter.state.locks import turn
from agent_mail_adapter.state.tables import Rows
from agent_mail_adapter.state.writes import Writes
from agent_mail_adapter.table import OPERATIONS

# Not a plain fork: the tests' own process has threads.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload([__name__])
for _name in ("register", "reserve", "renew", "release", "send", "ack"):
    OPERATIONS[_name].request.model_rebuild()
Receipt.model_rebuild()

STEPS = [
    (Writes, "begin"),
    (Writes, "move"),
    (Rows, "put_all"),
    (Cache, "set"),
    (Rpc, "call"),
    (run, "_journaled"),
]


def start(target, *arguments):
    process = processes.Process(target=target, args=arguments, daemon=True)
    process.start()
    return process


def killed_at(step, client, operation, fields):
    """Whether the call was killed. Step 0 is just before its intent is journaled; each exchange,
    each change to the journal and the receipt is then one more."""
    process = start(_call, step, client, operation, fields)
    process.join(60)
    assert process.exitcode in (0, -signal.SIGKILL)
    return bool(process.exitcode)


def _call(fatal_step, client, operation, fields):
    step = None

    def reach(number):
        nonlocal step
        step = number
        if step == fatal_step:
            os.kill(os.getpid(), signal.SIGKILL)

    def counted(function):
        def wrapper(*arguments, **options):
            if function.__name__ == "begin" and step is None and arguments[1] == operation:
                reach(0)
            result = function(*arguments, **options)
            if function.__name__ == "_journaled":
                result.raise_for_outcome()
                reach(step + 1)
                os._exit(0)  # From here on the call has finished, and a repeat is a new call.
            only_forgets = function.__name__ == "set" and arguments[-1] is None
            if step is not None and not only_forgets:
                reach(step + 1)
            return result

        return wrapper

    for owner, name in STEPS:
        setattr(owner, name, counted(getattr(owner, name)))
    client.call(operation, **fields)


def take_turn(home, log, name, forever=False):
    with turn(str(home), "root", Deadline(60)):
        with open(log, "a") as file:
            print(name, file=file)
        if forever:
            signal.pause()
