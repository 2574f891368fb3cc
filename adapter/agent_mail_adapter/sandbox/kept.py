"""A folder in which a sandbox keeps its data and its port from one run to the next."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from agent_mail_adapter.sandbox.environment import SandboxError

_LOCK, _PORT = "sandbox.lock", "sandbox.port"


@contextmanager
def kept_port(folder: Path, host: str) -> Iterator[int]:
    """Holds the folder, since a root can have only one owner. Bindings name the port."""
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
            with socket.create_server((host, int(wanted))) as listener:
                port = int(listener.getsockname()[1])
        except (OSError, ValueError, OverflowError) as error:
            raise SandboxError(
                f"The port in {saved} cannot be used ({error}); free it, or put another there and "
                "run `ama-admin rebind --url URL`."
            ) from None
        if wanted == "0":
            saved.write_text(f"{port}\n", "ascii")
        yield port
