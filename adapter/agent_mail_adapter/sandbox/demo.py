"""`ama demo`: two agents on a real server, with the receipts that they really get."""

import sys
from collections.abc import Sequence

from agent_mail_adapter.api.clients import Client
from agent_mail_adapter.console.command import Command, Parser
from agent_mail_adapter.console.output import json_line
from agent_mail_adapter.console.render import rendered
from agent_mail_adapter.console.widgets import console, text
from agent_mail_adapter.engine.run import Interrupted, record
from agent_mail_adapter.models.outcome import Outcome, degraded, ok
from agent_mail_adapter.models.receipt import Receipt
from agent_mail_adapter.sandbox.foreground import Scene, scene


class _Audience:
    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._screen = console(sys.stdout)

    def sees(self, story: str, receipt: Receipt, expected: Outcome = Outcome.OK) -> Receipt:
        if self._as_json:
            sys.stdout.write(json_line(receipt))
        else:
            self._screen.print(text(f"\n▶ {story}", "bold cyan"), rendered(receipt))
        if receipt.outcome is not expected:
            raise degraded("demo_failed", f"The demo expected {expected}: {receipt.summary}")
        return receipt


def _play(stage: Scene, audience: _Audience) -> None:
    blue, green = (
        Client(project=stage.project, agent=name, home=stage.home, timeout=60)
        for name in ("BlueLake", "GreenCastle")
    )
    sees = audience.sees
    bound = blue.bind(storage_root=stage.server.storage_root, url=stage.server.url)
    sees("Bind the repository to one server and one storage root.", bound)
    for agent in (blue, green):
        sees(f"{agent.agent} registers.", agent.register(program="demo", model="none"))

    held = blue.reserve(["src/auth/login.py"], ttl="15m", exclusive=True, reason="bd-42")
    sees("BlueLake reserves src/auth/login.py.", held)

    def green_reserves() -> Receipt:
        return green.reserve(["src/**"], ttl="15m", exclusive=True, reason="bd-43")

    story = "GreenCastle asks for src/**, which the server alone would grant without a word."
    sees(story, green_reserves(), Outcome.CONFLICT)
    sent = blue.send(
        thread="bd-42",
        to=["GreenCastle"],
        subject="[bd-42] Starting",
        body="I am changing the login. Please confirm that you have no edits there.",
        ack_required=True,
        key="bd-42-start",
    )
    sees("BlueLake announces the work and asks for an acknowledgement.", sent)
    sees("The gate stays shut.", blue.gate(thread="bd-42"), Outcome.ACK_PENDING)
    for message in sees("GreenCastle reads its mail.", green.inbox(thread="bd-42")).messages:
        sees("GreenCastle acknowledges.", green.ack(thread="bd-42", message=message.id))
    sees("Now the gate opens.", blue.gate(thread="bd-42"))
    sees("BlueLake is done, and releases by id.", blue.release(held.made))
    sees("GreenCastle asks again.", green_reserves())


def parser(command: Command) -> Parser:
    return Parser(f"ama {command.name}", command.summary, command.example)


def main(command: Command, arguments: Sequence[str]) -> int:
    parser(command).fields(arguments)
    audience = _Audience("--json" in arguments)
    try:
        with scene() as stage:
            _play(stage, audience)
    except Interrupted:
        raise KeyboardInterrupt from None  # The step's own receipt went with the throwaway state.
    done = ok("The demo is over; its server, root and repository are removed.")
    audience.sees("Clean up.", record(command.name, done))
    return 0


COMMAND = Command(
    "demo",
    "Play two agents through a conflict and an acknowledgement on a throwaway real server.",
    "ama demo",
    parser,
    main,
)
