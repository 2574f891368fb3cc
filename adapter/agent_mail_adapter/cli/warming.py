"""Work that the resident does ahead, so that no command waits for it. None of it reads state."""

import ctypes
import gc
import sqlite3
from collections.abc import Callable
from contextlib import closing

from agent_mail_adapter.backends.protocol import slug_of
from agent_mail_adapter.cli.table import COMMANDS
from agent_mail_adapter.models.receipt import Value, marks_and_model
from agent_mail_adapter.models.wording import printable
from agent_mail_adapter.state.cache import Cached
from agent_mail_adapter.state.records import reader
from agent_mail_adapter.state.tables import Table
from agent_mail_adapter.table import OPERATIONS

_POPULATE_READ, _POPULATE_WRITE = 22, 23
_STEP_BYTES = 1 << 20
_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def load() -> None:
    """Import what commands would import later, and build every model."""
    import encodings.ascii, encodings.idna, encodings.utf_8_sig, locale, subprocess  # noqa: E401, F401, I001

    from agent_mail_adapter.backends import ownership  # noqa: F401
    from agent_mail_adapter.backends.mcp import backend  # noqa: F401
    from agent_mail_adapter.cli import main  # noqa: F401
    from agent_mail_adapter.engine import git_files  # noqa: F401
    from agent_mail_adapter.hooks import command, guard, judge, handlers  # noqa: F401
    from agent_mail_adapter.hooks import supervisor  # noqa: F401
    from agent_mail_adapter.hooks.shell import predict  # noqa: F401
    from agent_mail_adapter.state import process_table  # noqa: F401

    list(OPERATIONS.values())
    models = [Value]
    for model in models:
        model.model_rebuild()
        for name in model.model_fields:
            marks_and_model(model, name)
        models += model.__subclasses__()
    for each in gc.get_objects():
        if isinstance(each, Table):
            each.columns  # noqa: B018 (reads the record's annotations)
        elif isinstance(each, Cached):
            reader(each.value)  # type: ignore[arg-type]
    with closing(sqlite3.connect(":memory:")) as database:  # SQLite sets itself up at first use.
        database.execute("SELECT 1")
    _rehearse()


def _rehearse() -> None:
    """Read one command line, which compiles the regular expressions that most commands need."""
    line = "a.py --project / --agent BlueLake --ttl 10m --exclusive --reason r".split()  # noqa: SIM905
    command = COMMANDS["reserve"]
    OPERATIONS["reserve"].request.model_validate(command.parser(command).fields(line))
    printable(slug_of("/"))


def take_pages(until: Callable[[], bool]) -> None:
    """Copy the fork's memory pages now, and not at each one's first write, during a command.

    Linux before 5.14 refuses this, and then copies them as they are needed.
    """
    with open("/proc/self/maps", "rb") as maps:
        regions = [line.split()[:2] for line in maps]
    for span, rights in regions:
        low, high = (int(address, 16) for address in span.split(b"-"))
        advice = _POPULATE_WRITE if rights.startswith(b"rw") else _POPULATE_READ
        for address in range(low, high, _STEP_BYTES) if rights.startswith(b"r") else ():
            if until():
                return
            _madvise(address, min(_STEP_BYTES, high - address), advice)
