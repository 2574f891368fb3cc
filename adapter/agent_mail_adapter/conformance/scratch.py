"""A scratch project with two agents on the user's server, and the means to judge their calls."""

import os
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Any

from agent_mail_adapter import Client, Outcome, Receipt
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.models.receipt import Message, Reservation
from agent_mail_adapter.state import bindings, tokens
from agent_mail_adapter.state.repository import git

PROFILE: dict[str, Any] = {"program": "ama-conformance", "model": "none"}
RESERVATION_SECONDS = 600
# These say nothing of a guarantee, either way.
_NO_ANSWER = ("timeout", "nothing_sent", "reply_lost", "http_error", "rate_limited")


class Broken(Exception):
    """A guarantee did not hold."""

    def __init__(self, detail: str, receipt: Receipt | None = None) -> None:
        super().__init__(detail)
        self.receipt = receipt


class Stopped(Verdict):
    """A call without which nothing more can be learned. It ends the run as it ended itself."""

    def __init__(self, receipt: Receipt) -> None:
        cause = receipt.summary.replace("; run `ama doctor`", "")  # Its project is about to go.
        summary = f"`{receipt.operation}` was {receipt.outcome}: {cause}"
        super().__init__(
            receipt.outcome,
            receipt.code,
            summary,
            owner=receipt.owner,
            errors=receipt.errors or None,
        )
        self.receipt = receipt


def require(held: object, otherwise: str) -> None:
    if not held:
        raise Broken(otherwise)


def answered(receipt: Receipt) -> Receipt:
    """Return a receipt, or stop the run if the server gave no answer."""
    if receipt.outcome is Outcome.UNAVAILABLE or receipt.code in _NO_ANSWER:
        raise Stopped(receipt)
    return receipt


def expect(receipt: Receipt, outcome: Outcome = Outcome.OK) -> Receipt:
    if answered(receipt).outcome is not outcome:
        detail = f"`{receipt.operation}` was {receipt.outcome}, not {outcome}: {receipt.summary}"
        raise Broken(detail, receipt)
    return receipt


def _needed(receipt: Receipt) -> Receipt:
    if receipt.outcome is not Outcome.OK:
        raise Stopped(receipt)
    return receipt


def reserve(client: Client, *paths: str, exclusive: bool = True) -> Receipt:
    return client.reserve(paths, ttl=RESERVATION_SECONDS, exclusive=exclusive, reason="conformance")


def hold(client: Client, path: str) -> Reservation:
    return expect(reserve(client, path)).reservations[0]


class Scratch:
    """A scratch project in which `one` and `two` act.

    `witness` has a state folder of its own, so it knows only what the server shows.
    """

    one: Client
    two: Client
    witness: Client

    def __init__(self, project: Path, binding: Mapping[str, Any], timeout: float) -> None:
        self.project = project
        self.folder = project.parent
        self.binding = binding
        self.timeout = timeout
        self.word = os.urandom(6).hex()
        """In no earlier mail and no agent's name."""
        self._agents: dict[str, Client] = {}
        self._homes: set[str] = set()

    def open(self) -> None:
        self.git("init", "--quiet")
        self.witness = self.host("witness")
        self.one = self._agent("one")
        # Callers of `am` share one host; those of a server need not, and so take no turns.
        self.two = self._agent("one" if self.binding.get("am") else "two")

    def git(self, *arguments: str) -> str:
        # Named, so that a GIT_DIR in the environment cannot lead to the user's repository.
        options = ("--git-dir=.git", "-c", "user.name=ama", "-c", "user.email=ama@localhost")
        return git(str(self.project), *options, *arguments, timeout=self.timeout).decode().strip()

    def host(self, name: str, agent: str | None = None) -> Client:
        """Make a client with the state folder of that name, as on a machine of its own."""
        home = self.folder / "state" / name
        client = Client(project=self.project, agent=agent, timeout=self.timeout, home=home)
        _needed(client.bind(**self.binding))
        self._homes.add(str(home))
        self._hand_over_tokens()
        return client

    def _hand_over_tokens(self) -> None:
        """Copy the agents' tokens to each state folder, as `ama agent-token` would."""
        places = [(home, each.mailbox) for home in self._homes for each in bindings.load(home)]
        for name, source, target in product(self._agents, places, places):
            if token := tokens.of(*source, name):
                tokens.keep(*target, name, token)

    def _agent(self, host: str) -> Client:
        client = self.host(host)
        client.agent = _needed(client.register(**PROFILE, generate_name=True)).agent
        self._agents[str(client.agent)] = client
        self._hand_over_tokens()
        return client

    def names(self) -> set[str]:
        return {agent.name for agent in expect(self.witness.bind(**self.binding)).agents}

    def live(self) -> dict[int, Reservation]:
        return {row.id: row for row in expect(self.witness.reservations()).reservations}

    def seen(self, reservation: Reservation) -> Reservation:
        live = self.live()
        require(
            reservation.id in live,
            f"Another client does not see the reservation of {reservation.path}.",
        )
        return live[reservation.id]

    def send(self, thread: str, client: Client | None = None, **terms: Any) -> Message:
        """Send a message from `one` to `two`."""
        letter: dict[str, Any] = {"to": [self.two.agent], "subject": thread, "body": "A check."}
        message = expect((client or self.one).send(thread=thread, **letter | terms)).message
        assert message
        return message

    def release_all(self) -> list[Reservation]:
        """Release what the two agents hold, and return what is still live."""
        live = self.live().values()
        for name, client in self._agents.items():
            if ids := [row.id for row in live if row.agent == name]:
                answered(client.release(ids))
        return list(self.live().values())
