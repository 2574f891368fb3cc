"""The detail of each kind of write is a released format. These are as 0.2.0 wrote them."""

import json
from typing import get_args

import pytest

from agent_mail_adapter.engine.write_log import WriteName
from agent_mail_adapter.overview.unknown_writes import kind_named
from agent_mail_adapter.state.writes import Write

CONTENT = {"heading": "sha256:1", "text": "sha256:2", "envelope": "sha256:3"}
LEASES = [[4, "src/**", "BlueLake", True, "bd-1", 9.5, None, ""]]
PROFILE = ["pytest", "none", "auth"]
SLOT = {"slot": "build", "ttl_seconds": 60, "exclusive": True}
STORED = [
    ("register", {"profile": PROFILE, "known": None}),
    ("register", {"profile": PROFILE, "known": ["RedStone"]}),
    ("refresh", {}),
    ("refresh", {"of": "RedStone"}),
    ("retire", {"of": "RedStone", "profile": PROFILE}),
    (
        "reserve",
        {"paths": ["a"], "last_id": 3, "ttl_seconds": 60, "exclusive": True, "reason": "r"},
    ),
    ("renew", {"leases": LEASES, "seconds": 60}),
    ("release", {"leases": LEASES}),
    ("force-release", {"leases": LEASES, "note": "gone"}),
    ("send", {"content": CONTENT, "since": 1.5, "key_mark": None}),
    ("send", {"content": CONTENT, "since": 0, "key_mark": "m", "parts": [["/srv/b", CONTENT]]}),
    ("ack", {"message": 7}),
    ("mark-read", {"messages": [7, 8]}),
    ("label", {"stand_in": "BlueLake", "in": "/srv/b"}),
    ("contact request", {"with": "RedStone@/srv/b"}),
    ("contact respond", {"with": "RedStone@/srv/b", "accept": False}),
    ("contact policy", {"policy": "open"}),
    ("product ensure", {"product": "shop"}),
    ("product link", {"product": "shop"}),
    ("slot acquire", SLOT),
    ("slot renew", SLOT),
    ("slot release", {"slot": "build"}),
]


def read(operation, detail):
    write = Write(1, "BlueLake", operation, "unknown", 0.0, detail, None, None, None)
    return kind_named(operation).stored_in(write)


@pytest.mark.parametrize(("operation", "detail"), STORED)
def test_a_released_detail_is_read_and_written_unchanged(operation, detail):
    intent = read(operation, detail)
    assert (intent.operation, json.dumps(intent.detail())) == (operation, json.dumps(detail))


def test_every_kind_has_a_sample():
    assert {operation for operation, _ in STORED} == set(get_args(WriteName))


def test_a_send_from_before_key_marks_is_read():
    send = read("send", {"content": CONTENT})
    assert (send.content, send.key_mark, send.parts) == (CONTENT, None, None)
