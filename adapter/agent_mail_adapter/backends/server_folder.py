"""The folder, settings and command of a server that the adapter runs, throwaway or kept."""

import os
import socket
from pathlib import Path

HOST = "127.0.0.1"
PATH = "/mcp/"
LAUNCHER = Path(__file__).with_name("server_launcher.py")
INHERITED_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "SYSTEMROOT", "PATHEXT", "COMSPEC")
# Without these, importing the server fetches a price list and loads any .env file above it.
SELF_CONTAINED = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MODE": "PRODUCTION"}


def command(python: Path | str, launcher: Path, *life: str) -> list[str]:
    """Build the command line of a server. `life` is as the launcher describes it."""
    return [str(python), "-I", "-X", "utf8", str(launcher), "serve-http", *life]


def claimed_port(wanted: int = 0) -> int:
    """Listen on a port for a moment, or on any free one. Raises `OSError` if it is taken."""
    with socket.create_server((HOST, wanted)) as listener:
        return int(listener.getsockname()[1])


class ServerFolder:
    """The places of a server's data, settings and log, all in one folder."""

    def __init__(self, directory: Path, *, default_layout: bool = False) -> None:
        self.directory, self.default_layout = directory, default_layout
        self.storage_root = directory / "root"
        self.working_directory = directory / "work"
        self.env_file = self.working_directory / ".env"
        self.log = directory / "server.log"
        database_folder = self.working_directory if default_layout else self.storage_root
        self.database = database_folder / "storage.sqlite3"

    def make_folders(self) -> None:
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in (self.storage_root, self.working_directory, self.directory / "home"):
            folder.mkdir(exist_ok=True)
        # Without one of its own, the server looks for a .env file above its installation.
        self.env_file.touch(mode=0o600)

    def variables(self, port: int, token: str | None, path: str = PATH) -> dict[str, str]:
        """List all the variables that the server sees: none of the caller's keys or settings."""
        home = str(self.directory / "home")
        variables = {name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ}
        variables |= SELF_CONTAINED | {
            "HOME": home,
            "USERPROFILE": home,
            "TMPDIR": home,
            "GIT_CONFIG_NOSYSTEM": "1",
            "STORAGE_ROOT": str(self.storage_root),
            "HTTP_HOST": HOST,
            "HTTP_PORT": str(port),
            "HTTP_PATH": path,
            "LLM_ENABLED": "false",
            "TOOLS_LOG_ENABLED": "false",
            "LOG_RICH_ENABLED": "false",
        }
        if not self.default_layout:
            variables["DATABASE_URL"] = f"sqlite+aiosqlite:///{self.database}"
        if token:
            variables |= {
                "HTTP_BEARER_TOKEN": token,
                # By default, loopback callers need no token, and a token only allows reads.
                "HTTP_ALLOW_LOCALHOST_UNAUTHENTICATED": "false",
                "HTTP_RBAC_DEFAULT_ROLE": "writer",
            }
        return variables
