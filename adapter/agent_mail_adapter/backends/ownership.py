"""Finds who else is using a storage root.

This only looks: nothing is killed, restarted or unlocked.

It sees the processes that this user may inspect, on this host.
"""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import TYPE_CHECKING, Literal, NamedTuple

import psutil

from agent_mail_adapter.backends import access
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import Outcome, Verdict, degraded
from agent_mail_adapter.state.process_table import UNREADABLE, every_process
from agent_mail_adapter.state.repository import same_folder

if TYPE_CHECKING:
    from agent_mail_adapter.models import typed

ACTIVITY_LOCK = ".mailbox.activity.lock"
OWN_CALL = "AMA_AM_CALL"
"""Set for each `am` that the adapter runs, which is a user of the root and not its owner."""

_PYTHON_SERVER = re.compile(
    "agent_mail(?!_adapter)|agent_mail_adapter.(sandbox|backends.server_launcher)"
)
_DEFAULT_ROOT = "~/.mcp_agent_mail_git_mailbox_repo"
_DEFAULT_DATABASE = "sqlite:///storage.sqlite3"
_PASSING_SECONDS = 1.0
_POLL_SECONDS = 0.1


class Secret(str):
    def __repr__(self) -> str:
        return "[secret]"


class Server(NamedTuple):
    """A local Python Agent Mail server, as its environment and its `.env` file describe it."""

    pid: int
    folder: str
    storage_root: str
    names_root: bool
    """False where `storage_root` is only the default."""
    database: str
    name_mode: str
    set_port: str = ""
    """The port that its settings name, which is only a hint."""
    ports: tuple[int, ...] = ()
    url: str | None = None
    token: Secret = Secret()
    token_file: str | None = None
    """Its `.env`, if that has the token which it uses."""


def _ports(process: psutil.Process) -> tuple[int, ...]:
    with suppress(*UNREADABLE):
        links = process.net_connections("tcp")
        return tuple(sorted({one.laddr.port for one in links if one.status == psutil.CONN_LISTEN}))
    return ()


def _url(ports: tuple[int, ...], settings: dict[str, str]) -> str | None:
    host, path = settings.get("HTTP_HOST", "127.0.0.1"), settings.get("HTTP_PATH", "/mcp/")
    host = {"0.0.0.0": "127.0.0.1", "::": "::1", "": "127.0.0.1"}.get(host, host)
    path = "/" + path.removeprefix("/")
    return f"http://{f'[{host}]' if ':' in host else host}:{ports[0]}{path}" if ports else None


def _dotenv(path: str) -> dict[str, str]:
    with suppress(OSError):
        return access.settings_in(access.env_file_text(path, errors="replace"))
    return {}


def _options(words: list[str]) -> dict[str, str]:
    """Read the options of `serve-http` that outrank a setting."""
    parts = [part for word in words for part in word.split("=", 1)]
    named = {"--host": "HTTP_HOST", "--path": "HTTP_PATH"}
    return {named[flag]: value for flag, value in pairwise(parts) if flag in named}


def _server(process: psutil.Process, matters: Callable[[Server], bool]) -> Server | None:
    words = process.cmdline()
    if not _PYTHON_SERVER.search(" ".join(words).replace("-", "_")):
        return None
    folder = process.cwd()
    env_file = os.path.join(folder, ".env")
    saved = _dotenv(env_file)
    settings = saved | process.environ() | _options(words)

    def place(path: str) -> str:
        if path.startswith("~/"):
            path = (settings.get("HOME") or os.path.expanduser("~")) + path[1:]
        return os.path.realpath(os.path.join(folder, path))

    database = settings.get("DATABASE_URL", _DEFAULT_DATABASE).partition(":///")[2]
    named = settings.get("STORAGE_ROOT")
    root, database = place(named or _DEFAULT_ROOT), place(database.partition("?")[0])
    name_mode = settings.get("AGENT_NAME_ENFORCEMENT_MODE", "").strip().lower() or "coerce"
    server = Server(process.pid, folder, root, bool(named), database, name_mode)
    server = server._replace(set_port=settings.get("HTTP_PORT", "").strip())
    if not matters(server):  # Finding the ports is what takes time.
        return None
    ports = _ports(process)
    is_serving = ports or {"serve-http", "serve-stdio"} & set(words)
    token = settings.get(access.TOKEN_SETTING, "").strip()
    is_saved = token and token == saved.get(access.TOKEN_SETTING, "").strip()
    server = server._replace(token=Secret(token), token_file=env_file if is_saved else None)
    return server._replace(ports=ports, url=_url(ports, settings)) if is_serving else None


def python_servers(matters: Callable[[Server], bool] = lambda server: True) -> Iterator[Server]:
    for process in every_process():
        with suppress(*UNREADABLE):
            if server := _server(process, matters):
                yield server


def _lock_state(path: str) -> Literal["free", "shared", "exclusive"]:
    if not os.path.isfile(path):
        return "free"
    if sys.platform == "win32":
        return "exclusive" if next(_users(path), None) else "free"
    import fcntl

    with open(path, "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return "exclusive"
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return "shared"
    return "free"


class _User(NamedTuple):
    pid: int
    url: str | None
    is_own_call: bool


def _users(path: str) -> Iterator[_User]:
    """Yield the processes that have this file open."""
    if not os.path.isfile(path):
        return
    for process in every_process():
        with suppress(*UNREADABLE):
            if any(same_folder(file.path, path) for file in process.open_files()):
                yield _user(process)


def _user(process: psutil.Process) -> _User:
    try:
        settings = process.environ()
    except psutil.NoSuchProcess:
        raise
    except UNREADABLE:  # It has the file open all the same.
        return _User(process.pid, url=None, is_own_call=False)
    return _User(process.pid, _url(_ports(process), settings), OWN_CALL in settings)


def owned(root: str, why: str, owner: "typed.Owner") -> Verdict:
    who = f"Process {pid}" if (pid := owner.get("pid")) else "Another process"
    return Verdict(
        Outcome.OWNERSHIP_CONFLICT,
        "other_owner",
        f"{who} {why}, and {root} can have only one owner; work through that one, or have whoever "
        "started it stop it.",
        owner=owner,
    )


def busy(root: str) -> Verdict:
    return degraded("mailbox_busy", f"The mailbox in {root} is busy; call again shortly.")


def _obstacle(root: str, database: str | None, beside_am: bool) -> Verdict | None:
    """Raise at once for a server, and return any obstacle that may yet pass by itself."""
    lock = os.path.join(root, ACTIVITY_LOCK)
    state = _lock_state(lock)
    lockers = list(_users(lock)) if state != "free" else []
    readers = list(_users(database)) if database else []
    claims = [(user, "has the database open") for user in readers]
    claims += [(u, "holds the activity lock") for u in lockers if state == "exclusive" or u.url]
    for user, why in claims:
        if user.url:
            raise owned(root, why, {"mode": "mcp", "url": user.url, "pid": user.pid})
    for user, why in claims:
        if not user.is_own_call:
            return owned(root, why, {"pid": user.pid})
    if beside_am and (state == "free" or any(user.is_own_call for user in lockers)):
        return None
    return busy(root) if state != "free" or readers else None


def require_unowned(
    storage_root: str, database: str | None, deadline: Deadline, *, beside_am: bool = False
) -> None:
    """Raise `ownership_conflict` if the root has an owner, or `degraded` if it is only busy.

    With `beside_am`, other calls that the adapter is making through `am` are no obstacle.
    """

    def shares(server: Server) -> bool:
        same_database = database is not None and same_folder(server.database, database)
        return same_database or same_folder(server.storage_root, storage_root)

    if server := next(python_servers(shares), None):
        owner: typed.Owner = {"mode": "mcp", "url": server.url, "pid": server.pid}
        raise owned(storage_root, "is an Agent Mail server on this mailbox", owner)
    patience = Deadline(min(_PASSING_SECONDS, deadline.remaining() / 2))
    while obstacle := _obstacle(storage_root, database, beside_am):
        if not patience.remaining():
            raise obstacle
        time.sleep(min(_POLL_SECONDS, patience.remaining()))
