"""Starting and stopping the server that set-up keeps.

Two locks tell its state, and both end with its process. Whoever gets `running` starts it and hands
that lock on, so it starts once, and never while it runs or hangs. The server takes `ready` when it
has its port. No call connects before that, so another program on the port never gets the token.
"""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from agent_mail_adapter.backends import access, server_folder
from agent_mail_adapter.backends.protocol import NotSent
from agent_mail_adapter.backends.server_folder import HOST, LAUNCHER, PATH, ServerFolder
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import degraded
from agent_mail_adapter.state import bindings, own_server
from agent_mail_adapter.state.bindings import Binding
from agent_mail_adapter.state.locks import turn

_POLL_SECONDS = 0.05
_STOP_SECONDS = 10.0
_PORTS = range(20000, 32768)
"""Systems give none of these to outgoing connections."""


def free_url() -> str:
    """Pick a URL whose port is free now."""
    import random

    for port in random.sample(_PORTS, 100):
        with suppress(OSError):
            return f"http://{HOST}:{server_folder.claimed_port(port)}{PATH}"
    raise NotSent("unreachable", f"No port can be had on {HOST}.")


@contextmanager
def _locked(path: Path, *, to_look: bool = False) -> Iterator[int | None]:
    """Lock a file, and give its descriptor, or None if another process has the lock."""
    assert sys.platform != "win32"
    import fcntl

    file = os.open(path, os.O_RDONLY if to_look else os.O_RDWR)
    try:
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if to_look else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            taken = file
        except BlockingIOError:
            taken = None
        yield taken
    finally:
        os.close(file)


class KeptServer(ServerFolder):
    """The server that set-up keeps for a state folder, whether or not there is one yet."""

    def __init__(self, home: str) -> None:
        super().__init__(Path(os.path.realpath(home), own_server.FOLDER))
        self.home = home
        self._running, self._ready = self.directory / "running", self.directory / "ready"

    def url(self) -> str | None:
        """Give its present URL, or None if no server is kept."""
        record = own_server.load(self.home)
        return record.urls[-1] if record else None

    def serves(self, binding: Binding) -> bool:
        """Tell whether a binding is to this server, under any URL that it has had."""
        record = binding.storage_root == str(self.storage_root) and own_server.load(self.home)
        return bool(record and binding.url in record.urls)

    def make_folders(self) -> None:
        super().make_folders()
        for lock in (self._running, self._ready):
            lock.touch()

    def is_ready(self) -> bool:
        with suppress(FileNotFoundError), _locked(self._ready, to_look=True) as unheld:
            return unheld is None
        return False

    def pid(self) -> str:
        """Give the process id that the server noted when it last started."""
        return self._running.read_text("ascii")

    def await_ready(self, deadline: Deadline) -> str:
        """Start the server unless it runs, wait until it has its port, and return its URL."""
        has_started = False
        while not self.is_ready():
            if has_started:
                with _locked(self._running) as has_ended:
                    if has_ended is not None:
                        raise self._down("ended while starting")
            else:
                has_started = self.start(deadline)
            if not deadline.remaining():
                raise self._down("is not ready yet; try again in a moment")
            time.sleep(_POLL_SECONDS)
        return self._record().urls[-1]

    def start(self, deadline: Deadline) -> bool:
        """Start the server without waiting for it. Return False if it has a process already."""
        import subprocess

        from agent_mail_adapter.backends.ownership import require_unowned
        from agent_mail_adapter.coding_clients import is_in_sandbox

        if is_in_sandbox():  # The server would share its limits.
            raise self._down("is not started from a coding client's sandbox")
        self.make_folders()
        with _locked(self._running) as running:
            if running is None:
                return False
            python, token = self._record().python, access.token_saved_in(str(self.env_file))
            if not os.path.exists(python):
                raise self._down("is no longer installed; `ama-admin setup` installs it again")
            require_unowned(str(self.storage_root), str(self.database), deadline)
            port = access.port_of(self._usable_url(deadline))
            with suppress(FileNotFoundError):
                self.log.replace(f"{self.log}.1")
            with self.log.open("ab") as log:
                subprocess.run(
                    server_folder.command(
                        python, LAUNCHER, "detached", str(running), str(self._ready)
                    ),
                    cwd=self.working_directory,
                    env=self.variables(port, token),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[running],
                    start_new_session=True,
                )
        return True

    def _usable_url(self, deadline: Deadline) -> str:
        """Move to another port if a program has taken the old one, and the bindings with it."""
        with turn(self.home, own_server.FILE, deadline):
            record = self._record()
            try:
                server_folder.claimed_port(access.port_of(url := record.urls[-1]))
            except OSError:
                url = free_url()
                own_server.store(self.home, record._replace(urls=[*record.urls, url]))
        with bindings.editing(self.home, deadline) as bound:
            bound[:] = [each._replace(url=url) if self.serves(each) else each for each in bound]
        return url

    def _record(self) -> own_server.OwnServer:
        if not (record := own_server.load(self.home)):
            raise self._down("was taken back")
        return record

    def _down(self, state: str) -> NotSent:
        summary = f"The Agent Mail server that set-up keeps {state}. Its log is {self.log}."
        return NotSent("unreachable", summary)

    @contextmanager
    def held_down(self) -> Iterator[bool]:
        """Let nobody start the server during the block. Gives False if it has a process."""
        if not self._running.exists():
            yield True
            return
        with _locked(self._running) as running:
            yield running is not None

    def stop(self, deadline: Deadline) -> None:
        """End the server for good, and keep its data."""
        from agent_mail_adapter.backends.ownership import python_servers

        with turn(self.home, own_server.FILE, deadline), suppress(FileNotFoundError):
            own_server.forget(self.home)
        patience, is_asked = Deadline(_STOP_SECONDS), False
        while True:
            with self.held_down() as has_ended:
                if has_ended:
                    return
            if not deadline.remaining():
                raise degraded("timeout", f"The server in {self.directory} did not stop.")
            # In a container, the id in the file can be another process's.
            named = (self.pid(), str(self.working_directory))
            for server in python_servers() if not (is_asked and patience.remaining()) else ():
                if (str(server.pid), server.folder) == named:
                    with suppress(ProcessLookupError):
                        os.kill(server.pid, signal.SIGKILL if is_asked else signal.SIGTERM)
                    is_asked = True
            time.sleep(_POLL_SECONDS)
