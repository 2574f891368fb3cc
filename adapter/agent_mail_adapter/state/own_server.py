"""The record of the server that set-up was asked to keep. While it exists, calls start it."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from agent_mail_adapter.state import documents

FORMAT = 1
FILE = "own-server.json"
FOLDER = "server"


class OwnServer(NamedTuple):
    python: str
    urls: Sequence[str]
    """Each that it has had, the present one last. A call may have read an earlier binding."""


def load(home: str) -> OwnServer | None:
    return documents.read(
        home,
        FILE,
        FORMAT,
        lambda stored: documents.record(OwnServer, stored["server"]),
        "run `ama-admin setup --own-server`",
    )


def may_serve(home: str, storage_root: str) -> bool:
    """Tell cheaply whether a root is in the kept server's folder."""
    return os.path.dirname(storage_root) == os.path.join(os.path.realpath(home), FOLDER)


def store(home: str, server: OwnServer) -> None:
    documents.write(home, FILE, FORMAT, server=server._asdict())


def forget(home: str) -> None:
    os.remove(os.path.join(home, FILE))
