"""Each operation as the adapter takes it, beside the one unchecked call that does its job."""

import itertools
from contextlib import contextmanager
from typing import NamedTuple

from agent_mail_adapter.backends.protocol import slug_of
from tests.support.team import ends, hold, say

_numbers = itertools.count()
PATH = "new/feature.py"
TERMS = {"paths": [PATH], "ttl_seconds": 600, "exclusive": True, "reason": "bench"}
LETTER = {"to": ["GreenCastle"], "body": "Taking auth."}


class Job(NamedTuple):
    operation: str
    fields: dict
    bare: str | None = None
    """A tool's name, or a resource's path."""
    arguments: dict | None = None
    is_plain_too: bool = False
    """Whether the clients that check nothing run it as well."""


def _release_own(team):
    ids = [r.id for r in ends(team.blue.reservations()).reservations if r.agent == "BlueLake"]
    if ids:
        ends(team.blue.release(ids))


def _listing(team):
    return f"file_reservations/{slug_of(team.key)}", {"active_only": True}


def _mine(team, **arguments):
    return {"project_key": team.key, "agent_name": "BlueLake", **arguments}


def _bare_send(team, thread):
    letter = {"to": LETTER["to"], "subject": "Hello", "body_md": LETTER["body"]}
    return "send_message", {
        "project_key": team.key,
        "sender_name": "BlueLake",
        "thread_id": thread,
        **letter,
    }


def _mail_for_blue(team):
    thread = f"t-{next(_numbers)}"
    return thread, ends(say(team.green, "BlueLake", thread=thread, ack_required=True)).message.id


@contextmanager
def register(team):
    profile = {"program": "pytest", "model": "none"}
    bare = {"project_key": team.key, "name": "BlueLake", **profile}
    yield Job("register", profile, "register_agent", bare)


@contextmanager
def reserve(team):
    yield Job("reserve", TERMS, "file_reservation_paths", _mine(team, **TERMS), is_plain_too=True)
    _release_own(team)


@contextmanager
def reserve_with_wait(team):
    """The path is free, so this is the cost of the queue."""
    waiting = TERMS | {"wait_seconds": 60}
    yield Job("reserve", waiting, "file_reservation_paths", _mine(team, **TERMS))
    _release_own(team)


@contextmanager
def _holding(team):
    yield list(ends(hold(team.blue, PATH)).made)
    _release_own(team)


@contextmanager
def check(team):
    with _holding(team):
        yield Job("check", {"paths": [PATH]}, *_listing(team))


@contextmanager
def check_unclaimed(team):
    yield Job("check", {"paths": [PATH], "require": "unclaimed"}, *_listing(team))


@contextmanager
def reservations(team):
    yield Job("reservations", {}, *_listing(team))


@contextmanager
def status(team):
    yield Job("status", {}, *_listing(team))


@contextmanager
def renew(team):
    with _holding(team) as ids:
        bare = _mine(team, file_reservation_ids=ids, extend_seconds=60)
        yield Job("renew", {"ids": ids, "extend_seconds": 60}, "renew_file_reservations", bare)


@contextmanager
def release(team):
    with _holding(team) as ids:
        bare = _mine(team, file_reservation_ids=ids)
        yield Job("release", {"ids": ids}, "release_file_reservations", bare)


@contextmanager
def send(team):
    thread = f"t-{next(_numbers)}"
    fields = {"thread": thread, "subject": "Hello", "key": thread, **LETTER}
    yield Job("send", fields, *_bare_send(team, thread), is_plain_too=True)


@contextmanager
def reply(team):
    thread, message = _mail_for_blue(team)
    yield Job("reply", {"thread": thread, "message": message, **LETTER}, *_bare_send(team, thread))


@contextmanager
def ack(team):
    thread, message = _mail_for_blue(team)
    bare = _mine(team, message_id=message)
    yield Job(
        "ack",
        {"thread": thread, "message": message},
        "acknowledge_message",
        bare,
        is_plain_too=True,
    )


@contextmanager
def gate(team):
    if not team.messages("gated"):
        sent = ends(say(team.blue, "GreenCastle", thread="gated", ack_required=True))
        ends(team.green.ack(thread="gated", message=sent.message.id))
    view = {"project": slug_of(team.key), "limit": 1000}
    yield Job("gate", {"thread": "gated"}, "views/ack-required/GreenCastle", view)


@contextmanager
def thread(team):
    query = {"project": slug_of(team.key), "include_bodies": True}
    yield Job("thread", {"thread": "old-3"}, "thread/old-3", query)


@contextmanager
def inbox(team):
    yield Job("inbox", {}, "fetch_inbox", _mine(team, limit=100, include_bodies=True))


@contextmanager
def search(team):
    bare = {"project_key": team.key, "query": "step", "limit": 50}
    yield Job("search", {"query": "step"}, "search_messages", bare)


@contextmanager
def whoami(team):
    yield Job("whoami", {}, f"project/{slug_of(team.key)}", {})


@contextmanager
def agents(team):
    yield Job("agents", {}, f"project/{slug_of(team.key)}", {})


@contextmanager
def release_by_path(team):
    with _holding(team):
        bare = _mine(team, paths=[PATH])
        yield Job("release", {"paths": [PATH]}, "release_file_reservations", bare)


@contextmanager
def wait_free(team):
    yield Job("wait free", {"paths": [PATH], "for_seconds": 60}, *_listing(team))


def _to_all(team, operation, **fields):
    thread = f"t-{next(_numbers)}"
    letter = {"thread": thread, "subject": "Hello", "body": LETTER["body"], "to_all": True}
    tool, bare = _bare_send(team, thread)
    return Job(operation, letter | fields, tool, bare | {"to": ["GreenCastle", "RedStone"]})


@contextmanager
def send_to_all(team):
    yield _to_all(team, "send")


@contextmanager
def post(team):
    yield _to_all(team, "post", by="operator")


@contextmanager
def threads(team):
    yield Job("threads", {}, "fetch_inbox", _mine(team, limit=100))


@contextmanager
def inbox_unread(team):
    yield Job("inbox", {"unread": True}, "fetch_inbox", _mine(team, limit=100, include_bodies=True))


@contextmanager
def pickup(team):
    query = {"project": slug_of(team.key), "include_bodies": True}
    yield Job("pickup", {"thread": "old-3"}, "thread/old-3", query)


@contextmanager
def coordinate(team):
    """It reserves and sends. The bare call only reserves."""
    thread = f"t-{next(_numbers)}"
    letter = {"thread": thread, "subject": "Hello", "key": thread, **LETTER}
    steps = {"writers": ["BlueLake", "GreenCastle"], "reserve": TERMS, "send": letter}
    yield Job("coordinate", steps, "file_reservation_paths", _mine(team, **TERMS))
    _release_own(team)


JOBS = (register, whoami, agents, reserve, reserve_with_wait, wait_free, check, check_unclaimed)
JOBS += (reservations, renew, release, release_by_path, send, send_to_all, post, reply, threads)
JOBS += (thread, inbox, inbox_unread, search, ack, gate, status, pickup, coordinate)
