import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from agent_mail_adapter.engine import run
from agent_mail_adapter.hosted_email import sdk
from agent_mail_adapter.hosted_email.results import EmailResult
from tests.hosted_email.mock import HIDDEN, INBOX
from tests.support.team import ends

LETTER = {"inbox": INBOX, "to": ["orders@example.test"], "subject": "Order 42", "body": "It ships."}
BUSY = (409, {"name": "ConflictError", "message": "A request with this key is in progress"})
SILENCES = ["drop", (500, b""), (408, b""), (303, b""), (200, {}), (200, {"message_id": ""})]


def test_what_is_sent_is_what_was_given(mail, mock):
    more = {"cc": ['"Lee, Zoë" <zoe@example.test>'], "bcc": ["b@example.test"], "html": "<p>Hi</p>"}
    receipt = ends(mail.email_send(**LETTER, **more), "ok", None)
    [post] = mock.seen
    [label] = post.body.pop("labels")
    assert label.startswith("ama-") and post.headers["idempotency-key"]
    assert post.body == {"to": LETTER["to"], "subject": "Order 42", "text": "It ships.", **more}
    assert EmailResult.of(receipt).sent.id == mock.messages[0]["message_id"]
    assert receipt.not_observed == ("Delivery to the recipients.",)


def test_without_a_key_each_call_is_an_email(mail, mock):
    ends(mail.email_send(**LETTER), "ok", None)
    ends(mail.email_send(**LETTER), "ok", None)
    assert len({post.headers["idempotency-key"] for post in mock.posts()}) == 2


def test_a_key_sends_once_from_any_agent_or_journal(mail, client, mock):
    first = ends(mail.email_send(**LETTER, key="clé 1"), "ok", None)
    for again in (mail, client(agent="RedStone"), client("fresh"), client("fresh")):
        assert ends(again.email_send(**LETTER, key="clé 1"), "ok", "already_sent").email == (
            first.email
        )
    for change in ({"body": "Later."}, {"html": "<p>"}, {"bcc": ["b@example.test"]}):
        ends(mail.email_send(**LETTER | change, key="clé 1"), "refused", "key_reused")
    assert len(mock.posts()) == 1


def test_racing_callers_send_once(client, mock):
    with ThreadPoolExecutor(4) as pool:
        receipts = list(pool.map(lambda _: client().email_send(**LETTER, key="k"), range(4)))
    assert sorted(ends(receipt).code or "" for receipt in receipts) == ["", *["already_sent"] * 3]
    assert len(mock.posts()) == 1


@pytest.mark.parametrize("answer", SILENCES)
def test_a_send_that_landed_unanswered_is_found(mail, mock, answer):
    mock.fail("POST", answer, applied=True)
    assert ends(mail.email_send(**LETTER)).email["sent"]["id"] == mock.messages[0]["message_id"]
    assert len(mock.posts()) == 1


@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize("answer", SILENCES)
def test_an_unknown_send_is_not_repeated_until_given_up(mail, mock, answer, key):
    mock.ignores_labels = True
    mock.add(subject="Order 42", text="It ships.", labels=["sent"])
    mock.fail("POST", answer)
    [write] = ends(mail.email_send(**LETTER, key=key), "degraded").unresolved
    assert ends(mail.email_send(**LETTER, key=key), "degraded", "write_unknown").unresolved
    assert len(mock.posts()) == 1
    assert ends(mail.email_abandon(inbox=INBOX, key="other"), "refused").unresolved == (write,)
    ends(mail.email_abandon(inbox=INBOX, key=key, write=None if key else write.id), "ok", None)
    ends(mail.email_send(**LETTER, key=key), "ok", None)
    assert len({post.headers["idempotency-key"] for post in mock.posts()}) == (1 if key else 2)


@pytest.mark.parametrize("abandons", [False, True])
def test_a_send_that_timed_out_is_found_later(mail, client, mock, abandons):
    ends(mail.email_inboxes())
    mock.fail("POST", "drip", applied=True)
    [write] = ends(client(timeout=1.5).email_send(**LETTER), "degraded", "timeout").unresolved
    if abandons:
        ends(mail.email_abandon(inbox=INBOX, write=write.id), "ok", "already_sent")
    ends(mail.email_send(**LETTER), "ok", "already_sent")
    assert len(mock.posts()) == 1
    ends(mail.email_send(**LETTER), "ok", None)


def test_the_intent_is_journaled_before_the_send(mail, mock, monkeypatch, tmp_path):
    answer, entries = mock.answer, []

    def looking(seen):
        with closing(sqlite3.connect(tmp_path / "state/journal.sqlite3")) as journal:
            entries.extend(
                json.loads(row[0]) for row in journal.execute("SELECT entry FROM entries")
            )
        return answer(seen)

    monkeypatch.setattr(mock, "answer", looking)
    receipt = ends(mail.email_send(**LETTER))
    assert [(e["kind"], e["call"], e["detail"]["to"]) for e in entries] == [
        ("intent", receipt.id, LETTER["to"])
    ]


def test_an_interrupted_send_is_not_repeated(mail, mock, monkeypatch):
    send = sdk.Service.send

    def interrupted(*arguments, **letter):
        send(*arguments, **letter)
        raise KeyboardInterrupt

    monkeypatch.setattr(sdk.Service, "send", interrupted)
    with pytest.raises(run.Interrupted):
        mail.email_send(**LETTER)
    ends(mail.email_send(**LETTER), "ok", "already_sent")
    assert len(mock.posts()) == 1


@pytest.mark.parametrize("status", [400, 403, 404, 429])
def test_a_refusal_frees_the_key(mail, mock, status):
    mock.fail("POST", (status, {"name": "Error", "message": "No such domain"}))
    receipt = ends(mail.email_send(**LETTER, key="k"), "refused")
    assert "No such domain" in EmailResult.of(receipt).error.body and not receipt.unresolved
    assert len(mock.posts()) == 1
    ends(mail.email_send(**LETTER, key="k"), "ok", None)


def test_a_key_that_cannot_be_looked_up_is_not_sent_unless_reading_is_forbidden(mail, mock):
    mock.fail("GET", (500, b""))
    ends(mail.email_send(**LETTER, key="k"), "degraded", "server_error")
    assert not mock.posts()
    mock.fail("GET", (403, b""))
    assert len(ends(mail.email_send(**LETTER, key="k")).not_observed) == 2


def test_no_service_is_unavailable_unless_a_send_is_open(mail, mock):
    mock.fail("POST", "drop")
    ends(mail.email_send(**LETTER, key="k"), "degraded")
    mock.close()
    assert not ends(mail.email_send(**LETTER | {"body": "Hi"}), "unavailable").unresolved
    ends(mail.email_send(**LETTER, key="k"), "degraded", "write_unknown")
    ends(mail.email_abandon(inbox=INBOX, key="k"))


def test_a_draft_is_saved_once_and_never_sent(mail, mock):
    mock.fail("POST", "drop", applied=True)
    assert EmailResult.of(ends(mail.email_draft(**LETTER, key="k"), "ok", None)).draft.id == "d1"
    ends(mail.email_draft(**LETTER, key="k"), "ok", "already_saved")
    ends(mail.email_send(**LETTER, key="k"), "refused", "key_reused")
    [draft] = mock.drafts
    assert draft["text"] == "It ships." and "send_at" not in draft and not mock.messages


@pytest.mark.parametrize("operation", ["email send", "email draft"])
def test_a_fresh_journal_refuses_other_content_under_a_key(client, mock, operation):
    ends(client().call(operation, **LETTER, key="k"), "ok", None)
    changed = client("fresh").call(operation, **LETTER | {"body": "It is late."}, key="k")
    assert not ends(changed, "refused", "key_reused").unresolved
    assert len(mock.posts()) == 1


@pytest.mark.parametrize(
    "change", [{"body": "Late."}, {"subject": "43"}, {"cc": ["c@example.test"]}, {"html": "<p>"}]
)
def test_the_first_draft_is_not_taken_for_a_changed_one(client, mock, change):
    ends(client().email_draft(**LETTER, key="k"))
    mock.drafts[0]["labels"] = []
    fresh = client("fresh")
    assert not ends(fresh.email_draft(**LETTER | change, key="k"), "refused", "key_reused").email
    assert ends(fresh.email_draft(**LETTER, key="k")).email["draft"] == {"id": "d1"}
    assert [draft["text"] for draft in mock.drafts] == ["It ships."]


def test_a_send_in_progress_is_unknown_until_it_shows(mail, mock):
    mock.fail("POST", BUSY)
    receipt = ends(mail.email_send(**LETTER, key="k"), "degraded", "key_in_use")
    assert receipt.unresolved and "in progress" in EmailResult.of(receipt).error.body
    ends(mail.email_send(**LETTER, key="k"), "degraded", "write_unknown")
    [post] = mock.posts()
    mock.answer(post)
    ends(mail.email_send(**LETTER, key="k"), "ok", "already_sent")
    assert len(mock.posts()) == 1


def test_a_send_that_another_host_finished_meanwhile_is_already_sent(mail, mock):
    mock.fail("POST", BUSY, applied=True)
    assert not ends(mail.email_send(**LETTER, key="k"), "ok", "already_sent").unresolved


def test_a_key_in_use_for_other_content_is_refused_once_that_shows(mail, client, mock):
    mock.fail("POST", BUSY)
    ends(mail.email_send(**LETTER, key="k"), "degraded", "key_in_use")
    ends(client("other").email_send(**LETTER | {"body": "Late."}, key="k"))
    assert not ends(mail.email_send(**LETTER, key="k"), "refused", "key_reused").unresolved
    ends(mail.email_abandon(inbox=INBOX, key="k"), "refused", "nothing_to_abandon")


@pytest.mark.parametrize("label", sorted(HIDDEN))
def test_a_hidden_email_is_listed_by_its_label_and_not_sent_again(mail, client, mock, label):
    ends(mail.email_send(**LETTER, key="k"))
    mock.messages[0]["labels"].append(label)
    assert not ends(mail.email_list(inbox=INBOX)).email["messages"]
    assert len(ends(mail.email_list(inbox=INBOX, labels=[label])).email["messages"]) == 1
    ends(client("fresh").email_send(**LETTER, key="k"), "ok", "already_sent")


def test_an_email_is_looked_for_past_an_empty_page(mail, client, mock):
    ends(mail.email_send(**LETTER, key="k"))
    mock.fail("GET", (200, {"count": 0, "messages": [], "next_page_token": "0"}))
    ends(client("fresh").email_send(**LETTER, key="k"), "ok", "already_sent")


@pytest.mark.parametrize(
    "change",
    [
        {"inbox": None},
        {"inbox": ".."},
        {"to": []},
        {"to": ["orders"]},
        {"to": ["a@example.test, b@example.test"]},
        {"to": [f"a{number}@example.test" for number in range(100)], "cc": ["b@example.test"]},
        {"subject": "Hi\r\nBcc: other@example.test"},
        {"body": " "},
        {"url": "http://127.0.0.1"},
    ],
)
def test_a_malformed_letter_reaches_nobody(mail, mock, change):
    ends(mail.call("email send", **LETTER | change), "invalid")
    assert not mock.seen
