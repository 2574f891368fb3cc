"""Runs `am` on one root, with no shell, and says what its failures mean."""

import errno
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import NamedTuple

from agent_mail_adapter.backends import ownership
from agent_mail_adapter.backends.protocol import NotSent, Rejected, Unknown
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import Code, Outcome, Verdict
from agent_mail_adapter.models.wording import printable

TOKEN_VARIABLE = "AGENT_MAIL_SENDER_TOKEN"

_HOST = "127.0.0.1"
_MAX_OUTPUT = 64 << 20
_QUOTED = 300
_FAILED, _USAGE_ERROR = 1, 2
_WINDOWS_LINE_TOO_LONG = 206
_OWNERSHIP_SECONDS = 2.0
# These could send `am` to another mailbox or identity, or are the adapter's own.
_WITHHELD = re.compile("AMA_.*|AGENT_NAME|AGENT_MAIL_(URL|AGENT|PROJECT)|HTTP_BEARER_TOKEN")


class Output(NamedTuple):
    status: int
    text: str
    errors: str


def not_sent(verdict: Verdict) -> NotSent:
    failure = NotSent(verdict.code or "not_sent", verdict.summary, verdict.outcome)
    failure.fields = verdict.fields
    return failure


def _end_group(child: subprocess.Popen[bytes]) -> None:
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(child.pid)], capture_output=True)
    else:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)


def _wait(child: subprocess.Popen[bytes], deadline: Deadline) -> int:
    # `wait(timeout)` polls, and would add up to 50 ms to every run.
    waiter = threading.Thread(target=child.wait, daemon=True)
    try:
        waiter.start()
        waiter.join(deadline.remaining())
    finally:
        if (status := child.returncode) is None:
            _end_group(child)
            child.wait()
    if status is None:
        raise Unknown("timeout", "`am` did not finish in time, and was ended.")
    return status


class Runner:
    def __init__(self, am: str, root: str, database: str, deadline: Deadline) -> None:
        self.am = am
        self.root = root
        self.database = database
        self.deadline = deadline
        self.secrets = {os.environ.get(TOKEN_VARIABLE, "")}
        self._cleanup = ExitStack()
        self._unowned = Deadline(0)

    def close(self) -> None:
        self._cleanup.close()

    def require_unowned(self) -> None:
        """Refuse a root that a server owns. It looks again later, as one can start meanwhile."""
        if not self._unowned.remaining():
            try:
                ownership.require_unowned(self.root, self.database, self.deadline, beside_am=True)
            except Verdict as obstacle:
                raise not_sent(obstacle) from None
            self._unowned = Deadline(_OWNERSHIP_SECONDS)

    @cached_property
    def scratch(self) -> str:
        """A private folder with no symlink in its path, and no `.env` file for `am` to read."""
        folder = tempfile.TemporaryDirectory(prefix="ama-am-", ignore_cleanup_errors=True)
        return os.path.realpath(self._cleanup.enter_context(folder))

    @cached_property
    def _environment(self) -> dict[str, str]:
        # `am` hands its work to a daemon on HTTP_PORT. None can listen on a port that is held here.
        port = self._cleanup.enter_context(socket.socket())
        port.bind((_HOST, 0))
        inherited = {k: v for k, v in os.environ.items() if not _WITHHELD.fullmatch(k)}
        return inherited | {
            "STORAGE_ROOT": self.root,
            "DATABASE_URL": f"sqlite+aiosqlite:///{self.database}",
            "HTTP_HOST": _HOST,
            "HTTP_PORT": str(port.getsockname()[1]),
            "NO_COLOR": "1",
            ownership.OWN_CALL: "1",
        }

    def run(
        self, arguments: Sequence[str], env: Mapping[str, str] | None = None, stdin: str = ""
    ) -> Output:
        if not arguments:  # Bare `am` starts a server, and kills whatever has the port.
            raise AssertionError("am needs a command")
        self.require_unowned()
        if not self.deadline.remaining():
            raise NotSent("timeout", "Time ran out before `am` was run.", Outcome.DEGRADED)
        # Files, unlike pipes, are not kept open by what `am` leaves running, and cost no memory.
        with ExitStack() as files:
            streams = [files.enter_context(tempfile.TemporaryFile()) for _ in range(3)]
            streams[0].write(stdin.encode())
            streams[0].seek(0)
            child = self._start(arguments, env or {}, [stream.fileno() for stream in streams])
            status = _wait(child, self.deadline)
            texts = []
            for stream in streams[1:]:
                if stream.seek(0, os.SEEK_END) > _MAX_OUTPUT:
                    raise Unknown("reply_too_large", "`am` printed more than 64 MiB.")
                stream.seek(0)
                texts.append(stream.read().decode(errors="replace"))
        return Output(status, *texts)

    def _start(
        self, arguments: Sequence[str], env: Mapping[str, str], streams: Sequence[int]
    ) -> subprocess.Popen[bytes]:
        cwd, environment = self.scratch, self._environment | dict(env)
        try:
            return subprocess.Popen(
                [self.am, *arguments],
                stdin=streams[0],
                stdout=streams[1],
                stderr=streams[2],
                cwd=cwd,
                env=environment,
                start_new_session=True,
            )
        except ValueError:
            code: Code
            code, cause = "unsendable_text", "holds a character that no command line can carry"
        except OSError as error:
            too_long = getattr(error, "winerror", 0) == _WINDOWS_LINE_TOO_LONG
            if error.errno != errno.E2BIG and not too_long:
                raise cannot_run(self.am, error) from None
            code, cause = "argument_too_long", "is too long for a command line on this system"
        summary = f"This `am` takes the text as an argument, and it {cause}; change the text."
        raise NotSent(code, summary, Outcome.REFUSED)

    def quote(self, output: Output) -> str:
        text = output.errors.strip() or output.text.strip() or f"exit status {output.status}"
        for secret in filter(None, self.secrets):
            text = text.replace(secret, "[token]")
        return printable(" ".join(text[: _QUOTED * 4].split()))[:_QUOTED]

    def turned_away(self, output: Output) -> NotSent | None:
        """Return the failure, if `am` says that it did not begin."""
        if owner := re.search(r"already owns the mailbox\D{0,12}(\d{1,9})?", output.errors):
            pid = int(owner[1]) if owner[1] else None
            return not_sent(ownership.owned(self.root, "owns the mailbox, says `am`", {"pid": pid}))
        if "activity lock is busy" in output.errors:
            return not_sent(ownership.busy(self.root))
        if is_usage_error(output):
            summary = f"`am` does not take what its help offers: {self.quote(output)}"
            return NotSent("unsupported", summary, Outcome.REFUSED)
        return None

    def write_failure(self, output: Output) -> Verdict:
        if output.status != _FAILED:
            return Unknown("am_crashed", f"`am` ended abnormally: {self.quote(output)}")
        return Rejected("server_error", f"`am` said: {self.quote(output)}")


def is_usage_error(output: Output) -> bool:
    return output.status == _USAGE_ERROR and "Usage:" in output.errors


def cannot_run(am: str, error: OSError) -> NotSent:
    return NotSent("no_am", f"{am} cannot be run ({error.strerror}); check that it is installed.")


def temporary_folder_is_linked() -> bool:
    folder = os.environ.get("TMPDIR") or tempfile.gettempdir()
    return os.path.realpath(folder) != os.path.abspath(folder)
