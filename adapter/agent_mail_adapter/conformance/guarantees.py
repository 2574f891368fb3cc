"""The guarantees that are tried. Each check has a folder or a thread of its own."""

import os
from base64 import b64decode
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from agent_mail_adapter import Client, Outcome
from agent_mail_adapter.conformance.scratch import (
    PROFILE,
    RESERVATION_SECONDS,
    Scratch,
    answered,
    expect,
    hold,
    require,
    reserve,
)
from agent_mail_adapter.models.receipt import Message
from agent_mail_adapter.models.wording import listed

# Few, because contending writers make the Python servers leak descriptors.
RACES = 3
_TOLERANCE = 60
_EXTENSION = 300
_OVERLAPPING = ("overlap/src/a.py", "overlap/src", "overlap/**/*.py", "./overlap/{src,lib}/a*")
_ONE_PIXEL = (  # A PNG file.
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAA"
    "DUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


def one_ledger(scratch: Scratch) -> str:
    worktree, link = scratch.folder / "worktree", scratch.folder / "link"
    commit = scratch.git("commit-tree", "-m", "Empty", scratch.git("mktree"))
    scratch.git("worktree", "add", "--detach", "--no-checkout", str(worktree), commit)
    spellings = {"a trailing slash": f"{scratch.project}{os.sep}", "a worktree": str(worktree)}
    with suppress(OSError):  # Windows keeps symlinks for the privileged.
        link.symlink_to(scratch.project, target_is_directory=True)
        spellings["a symlink"] = str(link)
    reservation = hold(scratch.one, "ledger/a.py")
    for number, (spelling, project) in enumerate(spellings.items()):
        home = scratch.folder / "state" / f"spelling-{number}"
        client = Client(project=project, timeout=scratch.timeout, home=home)
        key = expect(client.bind(**scratch.binding)).project
        require(key == str(scratch.project), f"Binding through {spelling} gave the ledger {key}.")
        ids = [row.id for row in expect(client.reservations()).reservations]
        require(reservation.id in ids, f"A reservation is not seen through {spelling}.")
    return f"The same ledger and reservation were reached through {listed(spellings)}."


def exact_name(scratch: Scratch) -> str:
    before = scratch.names()
    again = expect(scratch.one.register(**PROFILE)).agent
    require(again == scratch.one.agent, f"Registering {scratch.one.agent} again gave {again}.")
    require(again in before, f"{again} is not among the project's agents.")
    require(scratch.names() == before, "Registering again changed who is in the project.")
    name = f"Conformance{scratch.word}"
    receipt = answered(scratch.host("one", name).register(**PROFILE))
    if receipt.outcome is Outcome.REFUSED:
        return "A name was kept; one that the server does not accept was refused."
    expect(receipt)
    require(name in scratch.names(), f"{name} was registered, but is not in the project.")
    return "Names were kept, also one that is not an adjective and a noun."


def overlap_conflicts(scratch: Scratch) -> str:
    reservation = hold(scratch.one, "overlap/src/a.py")
    for pattern in _OVERLAPPING:
        conflicts = expect(reserve(scratch.two, pattern), Outcome.CONFLICT).conflicts
        named = [(conflict.reservation.id, conflict.reservation.agent) for conflict in conflicts]
        require(
            (reservation.id, reservation.agent) in named,
            f"The conflict of {pattern} names no holder.",
        )
    expect(scratch.two.check([reservation.path]), Outcome.CONFLICT)
    hold(scratch.two, "overlap/src/b.py")
    return f"{len(_OVERLAPPING)} overlapping patterns were conflicts; the file beside was free."


def conflict_writes_nothing(scratch: Scratch) -> str:
    hold(scratch.one, "batch/taken.py")
    before = scratch.live().keys()
    expect(reserve(scratch.two, "batch/free.py", "batch/taken.py"), Outcome.CONFLICT)
    require(scratch.live().keys() == before, "A call that ended in a conflict changed the ledger.")
    return "A call for a free path and a taken one reserved neither."


def one_winner(scratch: Scratch) -> str:
    racers = (scratch.one, scratch.two)
    for number in range(RACES):
        path = f"race/{number}.py"
        with ThreadPoolExecutor(len(racers)) as pool:
            receipts = list(map(answered, pool.map(reserve, racers, [path] * len(racers))))
        winners = [receipt for receipt in receipts if receipt.outcome is Outcome.OK]
        require(len(winners) == 1, f"A race for one path had {len(winners)} winners.")
        for racer, receipt in zip(racers, receipts, strict=True):
            outcome = Outcome.OK if receipt in winners else Outcome.CONFLICT
            expect(receipt, outcome)
            expect(racer.check([path]), outcome)
    return f"Each of {RACES} races between two agents had one winner, which `check` confirmed."


def ttl(scratch: Scratch) -> str:
    remaining = scratch.seen(hold(scratch.one, "ttl/a.py")).ttl_seconds
    detail = f"A reservation for {RESERVATION_SECONDS} s was listed with {remaining} s left."
    require(abs(remaining - RESERVATION_SECONDS) <= _TOLERANCE, detail)
    return detail


def renew(scratch: Scratch) -> str:
    named, other = (scratch.seen(hold(scratch.one, f"renew/{name}.py")) for name in "ab")
    expect(scratch.two.renew([named.id], extend=_EXTENSION), Outcome.REFUSED)
    expect(scratch.one.renew([named.id], extend=_EXTENSION))
    gain = (scratch.seen(named).expires_at - named.expires_at).total_seconds()
    require(abs(gain - _EXTENSION) <= _TOLERANCE, f"Adding {_EXTENSION} s added {gain:.0f} s.")
    require(scratch.seen(other).expires_at == other.expires_at, "An id not named was renewed too.")
    return f"The id named gained {gain:.0f} s and no other did; another agent was refused."


def release_by_id(scratch: Scratch) -> str:
    named, other = (hold(scratch.one, f"release/{name}.py") for name in "ab")
    expect(scratch.two.release([named.id]), Outcome.REFUSED)
    scratch.seen(named)
    expect(scratch.one.release([named.id]))
    live = scratch.live()
    require(named.id not in live, "A released reservation is still listed.")
    require(other.id in live, "An id that was not named was released too.")
    expect(scratch.one.check([named.path]), Outcome.NOT_HELD)
    return "The id named was released and no other was; another agent was refused."


def message_as_given(scratch: Scratch) -> str:
    # A real image, because a server may swap its link for the file's content.
    image = scratch.project / "pixel.png"
    image.write_bytes(b64decode(_ONE_PIXEL))
    terms: dict[str, Any] = {
        "subject": "--café, 名前 ".ljust(200, "x"),
        "body": f'--help "quoted" $HOME `code` <b>\\n\n\n\tindented 🙂\n\n![pixel]({image})',
        "importance": "high",
    }
    first = answered(scratch.one.send(thread="as-given", to=[str(scratch.two.agent)], **terms))
    link = "an image link arrived too"
    if first.code == "image_would_be_read":
        terms["body"] = terms["body"].partition("\n\n![")[0]
        link = "an image link was refused, as it might not"
        scratch.send("as-given", **terms)
    else:
        expect(first)
    given = terms | {"sender": scratch.one.agent}
    for read in (scratch.witness.thread("as-given"), scratch.two.inbox(thread="as-given")):
        messages = expect(read).messages
        require(len(messages) == 1, f"`{read.operation}` shows {len(messages)} messages, not 1.")
        changed = [name for name, value in given.items() if getattr(messages[0], name) != value]
        require(not changed, f"`{read.operation}` shows another {listed(changed)}.")
    return f"Dashes, quotes, accents and a 200-character subject arrived as given; {link}."


def send_once(scratch: Scratch) -> str:
    senders = (scratch.one, scratch.one, scratch.host("fresh", scratch.one.agent))
    ids = {scratch.send("once", sender, key="once").id for sender in senders}
    count = len(expect(scratch.witness.thread("once")).messages)
    require(len(ids) == count == 1, f"One key gave {len(ids)} ids and {count} stored messages.")
    scratch.send("once", scratch.host("fresher", scratch.one.agent), key="again")
    count = len(expect(scratch.witness.thread("once")).messages)
    require(count == 2, f"Two keys gave {count} stored messages.")
    return "One key made one message, also without the journal, and a new key made another."


def unknown_recipient(scratch: Scratch) -> str:
    before = scratch.names()
    to = [str(scratch.two.agent), f"Nobody{scratch.word}"]
    expect(scratch.one.send(thread="typo", to=to, subject="Typo", body="Hello."), Outcome.REFUSED)
    require(scratch.names() == before, "A mistyped recipient was created.")
    require(not expect(scratch.two.inbox(thread="typo")).messages, "A refused message arrived.")
    return "A mistyped recipient was refused; nobody was created, and nothing arrived."


def search(scratch: Scratch) -> str:
    term = f"bd-{scratch.word}"
    sent = scratch.send("search", body=f"Work on {term} has begun.")
    found = [message.id for message in expect(scratch.witness.search(term)).messages]
    require(found == [sent.id], f"Searching {term} found {found}, not [{sent.id}].")
    require(not expect(scratch.witness.search(f"{term}x")).messages, "An absent term was found.")
    return "An issue id found its message, and an absent term found none."


def _still_pending(scratch: Scratch, message: Message) -> None:
    pending = expect(scratch.one.gate(thread=message.thread), Outcome.ACK_PENDING).pending
    pairs = [(entry.message, entry.recipient) for entry in pending]
    owed = [(message.id, scratch.two.agent)]
    require(pairs == owed, f"The gate waits for {pairs}, not for {owed}.")


def gate_shut(scratch: Scratch) -> str:
    expect(scratch.one.gate(thread="shut"), Outcome.REFUSED)
    message = scratch.send("shut", ack_required=True)
    expect(scratch.one.ack(thread="shut", message=message.id), Outcome.REFUSED)
    _still_pending(scratch, message)
    return "The gate was shut on an empty thread, and after the sender's own acknowledgement."


def reply_is_no_ack(scratch: Scratch) -> str:
    message = scratch.send("reply", ack_required=True)
    expect(scratch.two.inbox(thread="reply"))
    expect(scratch.two.reply(thread="reply", message=message.id, to=[message.sender], body="Yes."))
    _still_pending(scratch, message)
    return "The gate stayed shut after the recipient read the message and replied."


def gate_opens(scratch: Scratch) -> str:
    first, second = (scratch.send("opens", body=body, ack_required=True) for body in ("A.", "B."))
    expect(scratch.two.ack(thread="opens", message=first.id))
    _still_pending(scratch, second)
    expect(scratch.two.ack(thread="opens", message=second.id))
    expect(scratch.witness.gate(thread="opens"))
    return "The gate opened once the recipient had acknowledged both of two messages."


_IN_ORDER = (
    one_ledger,
    exact_name,
    overlap_conflicts,
    conflict_writes_nothing,
    one_winner,
    ttl,
    renew,
    release_by_id,
    message_as_given,
    send_once,
    unknown_recipient,
    search,
    gate_shut,
    reply_is_no_ack,
    gate_opens,
)
CHECKS: dict[str, Callable[[Scratch], str]] = {
    check.__name__.replace("_", "-"): check for check in _IN_ORDER
}
"""Each raises `Broken`, or returns what it saw."""
