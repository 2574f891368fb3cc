"""Starts and stops a real Agent Mail server on a throwaway root."""

import http.client
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from agent_mail_adapter.backends import server_folder
from agent_mail_adapter.backends.server_folder import HOST, LAUNCHER, PATH, ServerFolder
from agent_mail_adapter.sandbox.environment import (
    FORK,
    Progress,
    Release,
    SandboxError,
    install,
    last_lines,
    no_progress,
)
from agent_mail_adapter.state.process_table import UNREADABLE, descendants

START_SECONDS = 180
STOP_SECONDS = 10
_LOCK, _PORT = "sandbox.lock", "sandbox.port"


@contextmanager
def _kept_port(folder: Path) -> Iterator[int]:
    """Lock a kept sandbox's folder, and give the port that it had, which bindings name."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    saved = folder / _PORT
    if not saved.exists() and any(entry.name != _LOCK for entry in folder.iterdir()):
        raise SandboxError(f"{folder} has other files; name a new folder, or a sandbox's own.")
    try:
        held = FileLock(folder / _LOCK, thread_local=False).acquire(blocking=False)
    except Timeout:
        raise SandboxError(f"A sandbox is already running in {folder}.") from None
    with held:
        wanted = saved.read_text("utf-8-sig").strip() if saved.exists() else "0"
        try:
            port = server_folder.claimed_port(int(wanted))
        except (OSError, ValueError, OverflowError) as error:
            raise SandboxError(
                f"The port in {saved} cannot be used ({error}); free it, or put another there and "
                "run `ama-admin rebind --url URL`."
            ) from None
        if wanted == "0":
            saved.write_text(f"{port}\n", "ascii")
        yield port


class Sandbox(ServerFolder):
    """A server that runs inside a `with` block, and leaves no process or file behind.

    `env` adds to the server's settings and overrides them. With a `token`, every call must present
    it. With `default_layout`, the database is where the server puts it when nobody chooses: in its
    working directory, outside the storage root. With `keep`, the data and the port stay in that
    folder, for the next sandbox that is given it.
    """

    def __init__(
        self,
        *,
        release: Release = FORK,
        env: Mapping[str, str] | None = None,
        token: str | None = None,
        path: str = PATH,
        default_layout: bool = False,
        keep: str | os.PathLike[str] | None = None,
        progress: Progress = no_progress,
    ) -> None:
        if not path.startswith("/"):
            raise SandboxError(f"The endpoint path must start with '/': {path!r}")
        self.release = release
        self.env = dict(env or {})
        self.token = token
        self.path = path
        self._progress = progress
        self._process: subprocess.Popen[bytes] | None = None

        self.is_kept = keep is not None
        self._closing = ExitStack()
        if keep is None:
            temporary = tempfile.TemporaryDirectory(
                prefix="ama-sandbox-", ignore_cleanup_errors=True
            )
            directory = Path(self._closing.enter_context(temporary)).resolve()
        else:
            directory = Path(keep).expanduser().resolve()
            self.port = self._closing.enter_context(_kept_port(directory))
        super().__init__(directory, default_layout=default_layout)

    @cached_property
    def python(self) -> Path:
        """The Python of the server's environment, which is installed on first use."""
        return install(self.release, self._progress)

    @cached_property
    def port(self) -> int:
        return server_folder.claimed_port()

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}{self.path}"

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self) -> int:
        if self._process is None:
            raise SandboxError("The sandbox server is not running.")
        return self._process.pid

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def start(self) -> None:
        """Start the server and wait until it answers. A restart keeps the port and the data."""
        if self.running:
            return
        if shutil.which("git") is None:
            raise SandboxError("The Agent Mail server needs git, which is not on PATH.")
        self.kill()
        throwaway = [] if self.is_kept else [str(self.directory)]
        command = server_folder.command(self.python, LAUNCHER, "with-parent", *throwaway)
        self.make_folders()

        self._progress(f"Starting {self.release.name} at {self.url}")
        try:
            with self.log.open("ab") as log:
                log_start = log.tell()
                self._process = subprocess.Popen(
                    command,
                    cwd=self.working_directory,
                    env=self.environment(),
                    stdin=subprocess.PIPE,  # The launcher ends when this closes.
                    stdout=log,
                    stderr=log,
                    start_new_session=True,  # Ctrl-C is for the parent, which then cleans up.
                )
            self._wait_until_live(log_start)
        except BaseException:
            self.kill()
            raise

    def stop(self) -> None:
        """Shut the server down in good order, and keep its data."""
        try:
            if self._process is not None:
                self._process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(STOP_SECONDS)
        finally:
            self.kill()

    def kill(self) -> None:
        """End the server at once, as a crash would, and keep its data."""
        process = self._process
        if process is None:
            return
        children = descendants(process.pid) if process.poll() is None else []
        process.kill()
        for child in children:
            with suppress(*UNREADABLE):
                child.kill()
        process.communicate()
        self._process = None

    def close(self) -> None:
        """End the server and delete its data unless that is kept."""
        with self._closing:
            (self.stop if self.is_kept else self.kill)()

    def environment(self) -> dict[str, str]:
        """List all the variables that the server sees: none of the caller's keys or settings."""
        return self.variables(self.port, self.token, self.path) | self.env

    def _wait_until_live(self, log_start: int) -> None:
        deadline = time.monotonic() + START_SECONDS
        while True:
            running = self.running
            output = self.log.read_bytes()[log_start:].decode(errors="replace")
            if not running:
                raise SandboxError(f"The server ended while starting:\n{last_lines(output)}")
            # Until the server says that it has the port, an answer may be another program's.
            if "Uvicorn running on" in output and self._is_live():
                return
            if time.monotonic() > deadline:
                raise SandboxError(
                    f"The server did not answer within {START_SECONDS} s:\n{last_lines(output)}"
                )
            time.sleep(0.05)

    def _is_live(self) -> bool:
        # http.client, unlike urllib, ignores proxy variables.
        with closing(http.client.HTTPConnection(HOST, self.port, timeout=5)) as connection:
            try:
                connection.request("GET", "/health/liveness")
                return connection.getresponse().status == http.client.OK
            except (OSError, http.client.HTTPException):
                return False
