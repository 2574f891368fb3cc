"""Guarantees about mail and acknowledgements. Each check has a thread of its own."""

from base64 import b64decode
from typing import Any

from agent_mail_adapter import Outcome
from agent_mail_adapter.conformance.stage import Stage, answered, expect, require
from agent_mail_adapter.models.receipt import Message
from agent_mail_adapter.models.wording import listed

_ONE_PIXEL = (  # A PNG file.
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAA"
    "DUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


def message_as_given(stage: Stage) -> str:
    # A real image, because a server may swap its link for the file's content.
    image = stage.project / "pixel.png"
    image.write_bytes(b64decode(_ONE_PIXEL))
    terms: dict[str, Any] = {
        "subject": "--café, 名前 ".ljust(200, "x"),
        "body": f'--help "quoted" $HOME `code` <b>\\n\n\n\tindented 🙂\n\n![pixel]({image})',
        "importance": "high",
    }
    first = answered(stage.one.send(thread="as-given", to=[str(stage.two.agent)], **terms))
    link = "an image link arrived too"
    if first.code == "image_would_be_read":
        terms["body"] = terms["body"].partition("\n\n![")[0]
        link = "an image link was refused, as it might not"
        stage.send("as-given", **terms)
    else:
        expect(first)
    given = terms | {"sender": stage.one.agent}
    for read in (stage.witness.thread("as-given"), stage.two.inbox(thread="as-given")):
        messages = expect(read).messages
        require(len(messages) == 1, f"`{read.operation}` shows {len(messages)} messages, not 1.")
        changed = [name for name, value in given.items() if getattr(messages[0], name) != value]
        require(not changed, f"`{read.operation}` shows another {listed(changed)}.")
    return f"Dashes, quotes, accents and a 200-character subject arrived as given; {link}."


def send_once(stage: Stage) -> str:
    senders = (stage.one, stage.one, stage.host("fresh", stage.one.agent))
    ids = {stage.send("once", sender, key="once").id for sender in senders}
    count = len(expect(stage.witness.thread("once")).messages)
    require(len(ids) == count == 1, f"One key gave {len(ids)} ids and {count} stored messages.")
    stage.send("once", stage.host("fresher", stage.one.agent), key="again")
    count = len(expect(stage.witness.thread("once")).messages)
    require(count == 2, f"Two keys gave {count} stored messages.")
    return "One key made one message, also without the journal, and a new key made another."


def unknown_recipient(stage: Stage) -> str:
    before = stage.names()
    to = [str(stage.two.agent), f"Nobody{stage.word}"]
    expect(stage.one.send(thread="typo", to=to, subject="Typo", body="Hello."), Outcome.REFUSED)
    require(stage.names() == before, "A mistyped recipient was created.")
    require(not expect(stage.two.inbox(thread="typo")).messages, "A refused message arrived.")
    return "A mistyped recipient was refused; nobody was created, and nothing arrived."


def search(stage: Stage) -> str:
    term = f"bd-{stage.word}"
    sent = stage.send("search", body=f"Work on {term} has begun.")
    found = [message.id for message in expect(stage.witness.search(term)).messages]
    require(found == [sent.id], f"Searching {term} found {found}, not [{sent.id}].")
    require(not expect(stage.witness.search(f"{term}x")).messages, "An absent term was found.")
    return "An issue id found its message, and an absent term found none."


def _still_pending(stage: Stage, message: Message) -> None:
    pending = expect(stage.one.gate(thread=message.thread), Outcome.ACK_PENDING).pending
    pairs = [(entry.message, entry.recipient) for entry in pending]
    owed = [(message.id, stage.two.agent)]
    require(pairs == owed, f"The gate waits for {pairs}, not for {owed}.")


def gate_shut(stage: Stage) -> str:
    expect(stage.one.gate(thread="shut"), Outcome.REFUSED)
    message = stage.send("shut", ack_required=True)
    expect(stage.one.ack(thread="shut", message=message.id), Outcome.REFUSED)
    _still_pending(stage, message)
    return "The gate was shut on an empty thread, and after the sender's own acknowledgement."


def reply_is_no_ack(stage: Stage) -> str:
    message = stage.send("reply", ack_required=True)
    expect(stage.two.inbox(thread="reply"))
    expect(stage.two.reply(thread="reply", message=message.id, to=[message.sender], body="Yes."))
    _still_pending(stage, message)
    return "The gate stayed shut after the recipient read the message and replied."


def gate_opens(stage: Stage) -> str:
    first, second = (stage.send("opens", body=body, ack_required=True) for body in ("A.", "B."))
    expect(stage.two.ack(thread="opens", message=first.id))
    _still_pending(stage, second)
    expect(stage.two.ack(thread="opens", message=second.id))
    expect(stage.witness.gate(thread="opens"))
    return "The gate opened once the recipient had acknowledged both of two messages."
