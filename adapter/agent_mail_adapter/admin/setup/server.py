"""Finding the user's server with its root and its token, or installing one to keep."""

import os
import secrets
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from agent_mail_adapter.admin import terminal
from agent_mail_adapter.backends import access
from agent_mail_adapter.backends.access import is_loopback, port_of
from agent_mail_adapter.backends.ownership import Secret, Server, python_servers
from agent_mail_adapter.console.widgets import console
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.kept_server import KeptServer, free_url
from agent_mail_adapter.models.outcome import Outcome, Verdict, invalid, refused
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.project.local_servers import has_archive
from agent_mail_adapter.sandbox import environment
from agent_mail_adapter.sandbox.environment import FORK, SandboxError
from agent_mail_adapter.state import journal, own_server
from agent_mail_adapter.state.bindings import Binding
from agent_mail_adapter.state.locks import turn
from agent_mail_adapter.state.own_server import OwnServer
from agent_mail_adapter.state.repository import same_folder

_OF_A_SERVER = ("storage_root", "url", "am", "allow_plain_token", "ca_file", "idle_seconds")
_OF_A_TOKEN = ("token_env", "token_file")
_TOKEN_COPY = "token-"


class Found(NamedTuple):
    fields: dict[str, Any]
    """Those of `bind`."""
    token: Secret | None = None
    """It is only in the server's environment, so it must be kept in the `token_file`."""
    kept: KeptServer | None = None
    """Set where the server is, or is to be, the one that set-up keeps."""


def is_token_copy(home: str, path: str | None) -> bool:
    """Tell whether a token file is the copy that set-up made of a server's token."""
    return bool(path and path.startswith(os.path.join(home, _TOKEN_COPY)))


def _fields(binding: Binding, names: Sequence[str]) -> dict[str, Any]:
    return {name: getattr(binding, name) for name in names if getattr(binding, name)}


def _serves(server: Server, url: str | None) -> bool:
    """Tell whether a server has this URL. The same port at another address may be a stranger's."""
    if not (url and server.url and port_of(url) in server.ports):
        return False
    hosts = {urlsplit(url).hostname, urlsplit(server.url).hostname}
    return len(hosts) == 1 or hosts in ({"localhost", "127.0.0.1"}, {"localhost", "::1"})


def to_keep(call: Call, given: dict[str, Any], bound: Sequence[Binding]) -> Found:
    """Describe the kept server. After an undoing, bindings may still have its URL."""
    if sys.platform == "win32":
        raise refused("unsupported", "On Windows, run `ama sandbox --keep DIR` for a server.")
    kept = KeptServer(call.home)
    root = str(kept.storage_root)
    url = kept.url() or next((b.url for b in bound if b.storage_root == root), None) or free_url()
    fields = {"url": url, "storage_root": root, "token_file": str(kept.env_file)}
    return Found(given | fields, kept=kept)


def find(
    call: Call, given: dict[str, Any], own: Binding | None, bound: Sequence[Binding], may_ask: bool
) -> Found:
    """Fill in the fields of `bind`. What is `given` stands, unless the server contradicts it."""
    if own:
        names = ["storage_root", *(() if given.keys() & {"url", "am"} else ("url", "am"))]
        given = _fields(own, names) | given
    if "am" in given:
        return Found(given)
    servers = [server for server in python_servers() if server.url]
    if "url" not in given:
        given = _chosen(call, given.get("storage_root"), servers, bound, may_ask) | given
    url, keeper = given.get("url"), KeptServer(call.home)
    kept_root = str(keeper.storage_root)
    if url == keeper.url() and same_folder(given.get("storage_root", kept_root), kept_root):
        return to_keep(call, given, bound)
    server = next((server for server in servers if _serves(server, url)), None)
    sibling = own or next((other for other in bound if url and other.url == url), None)
    root = given.get("storage_root")
    if root and server and _contradicts(server, root, is_bound=bool(sibling)):
        raise refused(
            "wrong_root",
            f"The server at {url} (pid {server.pid}) runs on the root {server.storage_root}, not "
            f"on {root}; give that as {call.named('storage_root')}.",
        )
    if sibling and not own:
        given = _fields(sibling, _OF_A_SERVER) | given
    if server:
        given.setdefault("storage_root", server.storage_root)
    if "storage_root" not in given:
        raise invalid("storage_root", f"is required, as this host does not show the root of {url}")
    if own and server and server.token and is_token_copy(call.home, own.token_file):
        return Found(given | {"token_file": given.get("token_file", own.token_file)}, server.token)
    if own or given.keys() & {*_OF_A_TOKEN}:
        return Found(given)
    if not (server and server.token):
        return Found(given | (_fields(sibling, _OF_A_TOKEN) if sibling else {}))
    if server.token_file:
        return Found(given | {"token_file": server.token_file})
    # By root, as a port may pass to another server while a binding still names the file.
    copy = os.path.join(call.home, _TOKEN_COPY + journal.digest(server.storage_root)[-16:])
    return Found(given | {"token_file": copy}, server.token)


def _contradicts(server: Server, root: str, is_bound: bool) -> bool:
    """Tell whether a server runs on another root. If it names none, an unseen file may do so."""
    uses_default = not is_bound and has_archive(server.storage_root) and not has_archive(root)
    return (server.names_root or uses_default) and not same_folder(server.storage_root, root)


def _chosen(
    call: Call, root: str | None, servers: Sequence[Server], bound: Sequence[Binding], may_ask: bool
) -> dict[str, Any]:
    """Choose a server that runs or is kept here, or else one that another repository uses."""
    kept = KeptServer(call.home)
    choices: dict[str | None, str] = {kept.url(): str(kept.storage_root)} if kept.url() else {}
    for server in servers:
        # A root has one spelling of its URL.
        url = next((other.url for other in bound if _serves(server, other.url)), server.url)
        choices[url] = server.storage_root
    if not choices or (root and not any(same_folder(root, each) for each in choices.values())):
        remote = {b.url: b.storage_root for b in bound if b.url and not is_loopback(b.url)}
        if remote and not choices:  # The user may mean a local one that is down.
            choices = {b.url: b.storage_root for b in bound if b.url}
        choices.update(remote)
    if root:
        choices = {u: r for u, r in choices.items() if same_folder(root, r)} or choices
    if not choices:
        raise Verdict(
            Outcome.UNAVAILABLE,
            "no_server",
            "No Agent Mail server runs here that this user can see. With "
            f"{call.named('own_server')}, set-up installs one and keeps it running. Or start yours "
            f"and call again, or name it with {call.named('url')} and "
            f"{call.named('storage_root')}.",
        )
    urls, lines = list(choices), [f"{url} (root {each})" for url, each in choices.items()]
    if len(urls) == 1:
        return {"url": urls[0]}
    several = refused(
        "several_servers",
        f"There are several servers: {listed(lines, 10)}; choose one with {call.named('url')}.",
    )
    if not may_ask:
        raise several
    hint = "Type the number of yours: "
    answer = terminal.choose("There are several servers:", lines, hint, call, several)
    if isinstance(answer, str):
        raise several
    return {"url": urls[answer]}


_START_STEPS = 4
"""Three to install the server, and one to start it."""


def plan_keeping(kept: KeptServer) -> list[str]:
    planned = []
    if not environment.is_installed(FORK):
        planned.append(
            f"download the Agent Mail server {FORK.name} (about 250 MB) to "
            f"{environment.downloads()}."
        )
    if not kept.url():
        planned.append(
            "keep a server in the background, for this machine only and with a token, and let any "
            f"later session start it again. Its data and its log are in {kept.directory}."
        )
    return planned


def keep(call: Call, kept: KeptServer, url: str) -> str:
    """Install and start the server as far as needed, at `url` if it is new. Return its URL."""
    screen = console(sys.stderr)
    step = TextColumn("{task.description}", markup=False)
    columns = (BarColumn(20), TimeElapsedColumn(), step)
    with Progress(*columns, console=screen, transient=True, disable=not screen.is_terminal) as bar:
        task = bar.add_task("", total=_START_STEPS + 1)
        try:
            python = environment.install(
                FORK, lambda step: bar.update(task, description=step, advance=1)
            )
        except SandboxError as error:
            raise Verdict(Outcome.UNAVAILABLE, "sandbox_failed", str(error)) from None
        bar.update(task, description="Starting the server", completed=_START_STEPS)
        kept.make_folders()
        with turn(call.home, own_server.FILE, call.deadline):
            if not os.path.getsize(kept.env_file):
                kept.env_file.write_text(
                    f"{access.TOKEN_SETTING}={secrets.token_hex(32)}\n", "ascii"
                )
            earlier = own_server.load(call.home)
            own_server.store(call.home, OwnServer(str(python), earlier.urls if earlier else [url]))
        url = kept.await_ready(call.deadline)
    call.observed.append(f"The server runs at {url}. Its log is {kept.log}.")
    return url
