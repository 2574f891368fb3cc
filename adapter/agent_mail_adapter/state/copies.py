"""The folder `saved`: the content of each saved copy, in a file that is named by its digest.

Files are added and removed only in a transaction of the journal, so none goes just as it is used.
"""

import hashlib
import os
import sqlite3
from contextlib import suppress

from agent_mail_adapter.state.home import private_file

FOLDER = "saved"


def read(home: str, digest: str) -> bytes | None:
    """Return the content, unless it is gone or damaged."""
    with suppress(OSError), open(os.path.join(home, FOLDER, digest), "rb") as file:
        if hashlib.sha256(data := file.read()).hexdigest() == digest:
            return data
    return None


def write(home: str, digest: str, data: bytes) -> None:
    if read(home, digest) is None:
        draft = private_file(os.path.join(home, FOLDER), "draft")
        with open(draft, "wb") as file:
            file.write(data)
        os.replace(draft, os.path.join(home, FOLDER, digest))


def remove_unused(connection: sqlite3.Connection, home: str) -> None:
    folder = os.path.join(home, FOLDER)
    if os.path.isdir(folder):
        used = {digest for (digest,) in connection.execute("SELECT digest FROM saved")}
        for name in {*os.listdir(folder)} - used:
            os.remove(os.path.join(folder, name))
