import pytest

from agent_mail_adapter.hosted_email.results import EmailResult
from tests.hosted_email.mock import INBOX
from tests.support.team import ends


def test_inboxes(mail):
    [inbox] = EmailResult.of(ends(mail.email_inboxes())).inboxes
    assert (inbox.id, inbox.address, inbox.display_name) == (INBOX, INBOX, "Shop")


def test_a_list_says_when_there_is_more(mail, mock):
    for number in range(3):
        mock.add(subject=f"n{number}", text="Hello")
    mock.add(subject="seen", labels=["received"])
    asked = {"inbox": INBOX, "labels": ["unread"], "limit": 2}
    first = EmailResult.of(ends(mail.email_list(**asked), "ok", "more_pages"))
    rest = EmailResult.of(ends(mail.email_list(**asked, page=first.next_page), "ok", None))
    assert [email.subject for email in first.messages + rest.messages] == ["n2", "n1", "n0"]
    assert first.messages[0].preview.body == "Hello"
    assert ends(mail.email_list(inbox=INBOX, labels=["none"])).email["messages"] == []


@pytest.mark.parametrize("id", ["<a+b=c@x.test>", "<a/../b?c#d%2F e@x.test>", "<é@x.test>"])
def test_an_id_stays_one_path_segment(mail, mock, id):
    attachment = {"attachment_id": "a1", "filename": "bill.pdf", "size": 9}
    mock.add(message_id=id, thread_id=id, text="Grüße", html="<p>x</p>", attachments=[attachment])
    email = EmailResult.of(ends(mail.email_read(inbox=INBOX, message=id))).message
    assert (email.id, email.body, email.html.body) == (id, "Grüße", "<p>x</p>")
    assert (email.sender, email.attachments[0].filename) == (
        "Orders <orders@example.test>",
        "bill.pdf",
    )
    assert EmailResult.of(ends(mail.email_thread(inbox=INBOX, thread=id))).messages == (email,)
    assert not mock.posts()
    ends(mail.email_reply(inbox=INBOX, message=id, to=["orders@example.test"], body="Thanks"))
    assert mock.messages[-1]["in_reply_to"] == id


def test_broken_unicode_in_an_email_does_not_hide_the_inbox(mail, mock):
    mock.add(subject="a\ud83db")
    assert ends(mail.email_list(inbox=INBOX)).email["messages"][0]["subject"] == "a\ufffdb"


@pytest.mark.parametrize(
    ("answer", "outcome", "code"),
    [
        ((200, {}), "degraded", "bad_reply"),
        ((200, []), "degraded", "bad_reply"),
        ((200, {"messages": [{"subject": "x"}]}), "degraded", "bad_reply"),
        ((200, b"<html>Sign in</html>"), "degraded", "bad_reply"),
        ((503, b""), "degraded", "server_error"),
        ((307, b""), "degraded", "redirected"),
        ((429, {"message": "Slow down"}), "refused", "rate_limited"),
        ((404, b"gone"), "refused", "not_found"),
        ("drop", "degraded", "reply_lost"),
    ],
)
def test_a_failed_read_is_no_empty_inbox_and_is_asked_once(mail, mock, answer, outcome, code):
    mock.fail("GET", answer)
    assert "messages" not in (ends(mail.email_list(inbox=INBOX), outcome, code).email or {})
    assert len(mock.seen) == 1


def test_another_email_is_not_the_one_asked_for(mail, mock):
    other = mock.add()
    mock.fail("GET", (200, other))
    ends(mail.email_read(inbox=INBOX, message="<x@y>"), "degraded", "bad_reply")
    mock.fail("GET", (200, {"messages": [other]}))
    ends(mail.email_thread(inbox=INBOX, thread="thd_9"), "degraded", "bad_reply")


def test_a_dripping_reply_ends_at_the_deadline(client, mock):
    ends(client().email_inboxes())
    mock.fail("GET", "drip")
    ends(client(timeout=1).email_inboxes(), "degraded", "timeout")
