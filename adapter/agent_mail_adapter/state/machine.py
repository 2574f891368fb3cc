"""Keeps a state folder on a network drive to one machine.

SQLite's log is unsafe across machines, and neither machine can see the other's clients.
"""

import os
import sys
from contextlib import suppress

from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import refused
from agent_mail_adapter.state import documents
from agent_mail_adapter.state.locks import turn

FORMAT = 1
FILE = "machine.json"
_TURN_SECONDS = 10.0
_NETWORKED = (
    "nfs",
    "cifs",
    "smb",
    "afp",
    "afs",
    "ceph",
    "lustre",
    "gpfs",
    "beegfs",
    "gluster",
    "sshfs",
)


def _host() -> str:
    return os.environ.get("COMPUTERNAME", "") if sys.platform == "win32" else os.uname().nodename


def _boot() -> str:
    """Return what a machine and its containers share until it restarts, on Linux."""
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id", encoding="ascii") as file:
        return file.read().strip()
    return ""


def _is_on_network(home: str) -> bool:
    import psutil

    path = os.path.join(os.path.realpath(home), "")
    mounts = psutil.disk_partitions(all=True)
    around = (each for each in mounts[::-1] if path.startswith(os.path.join(each.mountpoint, "")))
    mount = max(around, key=lambda each: len(each.mountpoint), default=None)
    return bool(mount and mount.fstype.removeprefix("fuse.").startswith(_NETWORKED))


def require_own(home: str) -> None:
    """Note that this machine uses the state folder, or refuse one that it shares with another."""
    host, boot = _host(), _boot()
    noted = documents.read(home, FILE, FORMAT, lambda stored: (stored["host"], stored["boot"]))
    if noted and noted[1] == boot and (boot or noted[0] == host):
        return
    if noted and noted[0] != host and _is_on_network(home):
        raise refused(
            "shared_state",
            f"{home} is on a network drive and the machine {noted[0]} uses it, which is unsafe for "
            "its database; set AMA_HOME to a folder on this machine's own disk and set up again, "
            f"or delete {FILE} there if that machine no longer uses it.",
        )
    with turn(home, FILE, Deadline(_TURN_SECONDS)):
        documents.write(home, FILE, FORMAT, host=host, boot=boot)
