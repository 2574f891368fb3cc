import io
import subprocess
import sys

import pytest

from agent_mail_adapter.console.render import rendered
from agent_mail_adapter.console.widgets import console
from agent_mail_adapter.hosted_email import service
from agent_mail_adapter.models.outcome import Verdict
from tests.hosted_email.mock import INBOX, KEY
from tests.hosted_email.test_writing import LETTER
from tests.support.team import ama, ends


def test_the_journal_has_no_key_and_no_text(mail, mock, monkeypatch, tmp_path):
    email = mock.add(subject=f"Your key {KEY}", text="SECRET text", html="<p>SECRET</p>")
    letter = LETTER | {"body": "SECRET body", "html": "<b>SECRET</b>"}
    mock.fail("POST", (400, {"message": f"SECRET body is too short for {KEY}"}))
    receipts = [
        ends(mail.email_send(**letter), "refused"),
        ends(mail.email_send(**letter)),
        ends(mail.email_draft(**letter)),
        ends(mail.email_list(inbox=INBOX)),
        ends(mail.email_read(inbox=INBOX, message=email["message_id"])),
        ends(mail.email_thread(inbox=INBOX, thread=email["thread_id"])),
    ]
    for key, code in ((f"{KEY}-old", "unauthorized"), (f"{KEY}\nx", "no_api_key")):
        monkeypatch.setenv(service.KEY_VARIABLE, key)
        receipts.append(ends(mail.email_inboxes(), "refused", code))
    assert not any(KEY in receipt.to_json() for receipt in receipts)
    stored = b"".join(file.read_bytes() for file in (tmp_path / "state").glob("journal*"))
    assert b"Order 42" in stored and b"SECRET" not in stored and KEY.encode() not in stored
    ends(mail.call("audit verify"))


def test_no_key_is_refused_and_leaves_nothing_open(mail, mock, monkeypatch):
    monkeypatch.delenv(service.KEY_VARIABLE)
    assert "AGENTMAIL_API_KEY" in ends(mail.email_send(**LETTER), "refused", "no_api_key").summary
    assert not mock.seen
    monkeypatch.setenv(service.KEY_VARIABLE, f" {KEY}\r\n")
    ends(mail.email_send(**LETTER), "ok", None)


@pytest.mark.parametrize(
    ("url", "spelling"),
    [
        (" HTTPS://Mail.Invalid:443/eu/ ", "https://mail.invalid/eu"),
        ("http://[::1]:8000", "http://[::1]:8000"),
        ("http://mail.invalid", None),
        ("http://localhost.mail.invalid", None),
        ("https://user:SECRET@mail.invalid", None),
        ("https://mail.invalid/?x", None),
        ("https://mail.invalid:port", None),
        ("mail.invalid", None),
    ],
)
def test_only_https_or_loopback_gets_the_key(monkeypatch, url, spelling):
    """Reads the setting only: nothing connects."""
    monkeypatch.setenv(service.URL_VARIABLE, url)
    if spelling:
        assert service.base_url() == spelling
    else:
        with pytest.raises(Verdict, match="AMA_EMAIL_URL") as refusal:
            service.base_url()
        assert "SECRET" not in refusal.value.summary


def test_a_missing_extra_is_refused_by_name(mail, monkeypatch):
    monkeypatch.delitem(sys.modules, "agent_mail_adapter.hosted_email.sdk", raising=False)
    monkeypatch.setitem(sys.modules, "agentmail", None)
    for receipt in (mail.email_inboxes(), mail.email_send(**LETTER)):
        assert "[email]" in ends(receipt, "refused", "missing_extra").summary


def test_request_models_load_without_the_sdk():
    program = (
        "import sys; import agent_mail_adapter.hosted_email.operations\n"
        "assert not {'agentmail', 'httpx'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_command_sends_a_file_as_it_is_really_saved(mock, tmp_path):
    (tmp_path / "body.txt").write_bytes("\ufeffGrüße\r\nAda\r\n".encode())
    letter = ("--inbox", INBOX, "--to", "orders@example.test", "--subject", "Hi")
    ends(ama("email", "send", "--project", tmp_path, *letter, "--body-file", tmp_path / "body.txt"))
    assert [message["text"] for message in mock.messages] == ["Grüße\nAda\n"]


def test_a_strangers_text_stays_text_on_a_terminal(mail, mock):
    email = mock.add(subject="[bold]Hi\x1b[2J", text="[/x] Pay\x07")
    screen = io.StringIO()
    console(screen).print(rendered(mail.email_read(inbox=INBOX, message=email["message_id"])))
    assert "[bold]Hi[2J" in screen.getvalue() and "[/x] Pay " in screen.getvalue()
