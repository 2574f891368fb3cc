"""Runs a command with no network but loopback: python -m tests_extra.clients.isolated COMMAND..."""

import os
import socket
import sys

from agent_mail_adapter.sandbox.environment import FORK, install
from tests.support.servers import upstream_release

# The first user namespace may bring up loopback. In the second the user is not root, as Claude
# Code's unattended mode demands. Files are still read and written as the real user.
UNSHARE = [
    *("unshare", "--map-root-user", "--net", "sh", "-c"),
    "PATH=$PATH:/usr/sbin:/sbin ip link set lo up && "
    'exec unshare --map-user=1000 --map-group=1000 "$@"',
    "-",
]


def is_isolated():
    return [name for _, name in socket.if_nameindex()] == ["lo"] and os.getuid() != 0


if __name__ == "__main__":
    for release in (FORK, upstream_release()):  # Nothing can be downloaded inside.
        install(release)
    # The clients' sandboxes hide /dev/shm, and they treat /tmp as no user's home is treated.
    os.environ["TMPDIR"] = "/var/tmp"
    os.execvp(UNSHARE[0], [*UNSHARE, *sys.argv[1:]])
