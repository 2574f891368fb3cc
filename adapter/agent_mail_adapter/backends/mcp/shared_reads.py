"""Calls in the queue share what one of them read while they waited, which spares the server."""

import hashlib
import time

from agent_mail_adapter.backends.mcp import changes
from agent_mail_adapter.backends.mcp.tools import Offer, Tools
from agent_mail_adapter.backends.protocol import Profile, Project
from agent_mail_adapter.models.clock import Instant, happened_since, instant
from agent_mail_adapter.storage.memory import Memory

# Less than a server takes to restart, so no other mailbox can have taken its place.
_LONGEST_SHARING = 1.0
_KIND = "queued_reads"


def is_recent(read: Instant, since: Instant) -> bool:
    return happened_since(read, since) and time.time() - read[0] < _LONGEST_SHARING


class FirstReads:
    """The agents and the tools. Make this before reading either."""

    def __init__(self, tools: Tools, memory: Memory, root: str, token: str | None) -> None:
        self._tools, self._memory, self._root, self._token = tools, memory, root, token
        self._began = instant()
        self._position = changes.position(root)

    def _seal(self, began: Instant) -> str:
        """A caller with another token has yet to be let in."""
        return hashlib.sha256(f"{began[0]} {self._token}".encode()).hexdigest()

    def adopt(self, since: Instant) -> Project | None:
        shared = self._memory.get(_KIND)
        if not (
            shared
            and is_recent(shared["began"], since)
            and shared["seal"] == self._seal(shared["began"])
            and changes.nobody_registered(self._root, shared["position"])
        ):
            return None
        self._tools.offer_if_read = Offer(*shared["offer"])
        self._tools.rpc.clock_skew = shared["skew"]
        key, slug, fingerprint, agents = shared["project"]
        return Project(key, slug, fingerprint, tuple(map(Profile._make, agents)))

    def share(self, project: Project) -> None:
        tools, began = self._tools, self._began
        if self._position and tools.capabilities.logs_changes:
            reads = {"project": project, "offer": tools.offer, "skew": tools.rpc.clock_skew}
            proof = {"began": began, "position": self._position, "seal": self._seal(began)}
            self._memory.set(_KIND, reads | proof)


def forget(memory: Memory) -> None:
    if memory.get(_KIND):
        memory.set(_KIND, None)
