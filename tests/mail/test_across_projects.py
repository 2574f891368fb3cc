import pytest

from tests.support.pairs import Pair, answer, ask, links
from tests.support.proxy import FaultProxy, drop_reply, drop_request
from tests.support.restores import roll_back
from tests.support.servers import RealServer
from tests.support.team import ends, hold, say

pytestmark = pytest.mark.slow


def pairs(entries):
    return [(entry.message, entry.recipient) for entry in entries]


def test_send_gate_and_reply_reach_the_real_agents(pair):
    blue, red = pair.linked(both_ways=True).blue, pair.red
    sent = ends(say(blue, pair.to_red, ack_required=True)).message
    assert [row["id"] for row in pair.there.messages()] == [sent.id]
    assert (sent.to, sent.project) == ((pair.to_red,), pair.there.key)
    waiting = [(sent.id, pair.to_red)]
    fresh = pair.here.other_host("BlueLake")
    for gate in (pair.here.client().gate, fresh.gate):
        assert pairs(ends(gate(thread="bd-1"), "ack_pending").pending) == waiting
    assert pairs(ends(blue.status()).pending) == waiting
    assert pairs(ends(blue.call("pickup", thread="bd-1")).pending) == waiting

    [seen] = ends(red.inbox(thread="bd-1")).messages
    assert seen.sender == ends(red.thread("bd-1")).messages[0].sender == pair.to_blue
    [stand_in] = pair.there.rows("agents", "name LIKE 'BlueLake%'")
    for name in (seen.sender, stand_in["name"]):
        ends(red.reply(thread="bd-1", message=sent.id, to=[name], body=f"Dear {name}"))
    replies = ends(blue.inbox(thread="bd-1")).messages
    assert [(m.sender, m.subject) for m in replies] == [(pair.to_red, "Re: Hello")] * 2

    expect = ["gate", "--thread", "bd-1", "--expect", f"{sent.id}:{pair.to_red}"]
    ends(pair.here.ama("", *expect), "ack_pending")
    ends(red.ack(thread="bd-1", message=sent.id))
    assert pairs(ends(blue.gate(thread="bd-1")).acknowledged) == waiting
    ends(pair.here.ama("", *expect))
    assert pair.there.acknowledged(sent.id) == {"RedStone"}


def test_a_host_that_did_not_send_waits_for_mail_that_only_went_elsewhere(pair):
    blue, green, ci = pair.linked().blue, pair.here.green, pair.here.other_host(None, "ci")
    local = ends(say(green, green.agent, ack_required=True)).message
    ends(green.ack(thread="bd-1", message=local.id))
    ends(say(pair.red, pair.red.agent, ack_required=True))  # Its own thread of that name.
    ends(ci.gate(thread="bd-1"))
    sent = ends(say(blue, pair.to_red, ack_required=True)).message
    assert pairs(ends(ci.gate(thread="bd-1"), "ack_pending").pending) == [(sent.id, pair.to_red)]
    ends(pair.red.ack(thread="bd-1", message=sent.id))
    assert len(ends(ci.gate(thread="bd-1")).acknowledged) == 2


@pytest.fixture(scope="module")
def hiding_server():
    with RealServer("upstream", env={"RETENTION_IGNORE_PROJECT_PATTERNS": "*claude-x*"}) as server:
        yield server


@pytest.fixture
def remote_url(hiding_server):
    with FaultProxy(hiding_server.url) as proxy:
        yield proxy.url


@pytest.mark.parametrize("remote", [False, True])
def test_it_also_waits_for_a_hidden_project(hiding_server, remote_url, tmp_path, remote):
    pair = Pair(hiding_server, tmp_path).linked()
    assert pair.there.key not in [row["human_key"] for row in hiding_server.read("projects")]
    if remote:
        pair.here.binding = {"storage_root": tmp_path / "elsewhere", "url": remote_url}
    green, ci = pair.here.green, pair.here.other_host(None, "ci")
    local = ends(say(green, green.agent, ack_required=True)).message
    ends(green.ack(thread="bd-1", message=local.id))
    sent = ends(say(pair.blue, pair.to_red, ack_required=True)).message
    assert pairs(ends(ci.gate(thread="bd-1"), "ack_pending").pending) == [(sent.id, pair.to_red)]
    ends(pair.red.ack(thread="bd-1", message=sent.id))
    assert len(ends(ci.gate(thread="bd-1")).acknowledged) == 2


def test_one_message_to_two_projects_is_sent_once_and_gated_in_both(pair, tmp_path):
    blue, green = pair.linked().blue, pair.here.green
    letter = {"cc": [green.agent], "ack_required": True, "key": "k"}
    local, remote = ends(say(blue, pair.to_red, **letter)).messages
    assert (local.cc, remote.to) == (("GreenCastle",), (pair.to_red,))
    (tmp_path / "link").symlink_to(pair.there.repo)
    for sender in (blue, pair.here.other_host("BlueLake")):
        again = ends(say(sender, f"redstone@{tmp_path}/link/", **letter), code="already_sent")
        assert [m.id for m in again.messages] == [local.id, remote.id]
    ends(say(blue, pair.to_red, key="k"), "refused", "key_reused")
    stranger = pair.here.other_host("BlueLake", "third")
    ends(say(stranger, pair.to_red, key="k", body="Other."), "refused", "key_reused")
    assert len(pair.here.messages()) == len(pair.there.messages()) == 1
    ends(green.ack(thread="bd-1", message=local.id))
    ends(pair.here.other_host(None, "ci").gate(thread="bd-1"), "ack_pending")
    assert pairs(ends(blue.gate(thread="bd-1"), "ack_pending").pending) == [
        (remote.id, pair.to_red)
    ]


def test_a_new_key_is_a_new_message_in_another_project(upstream_pair):
    pair = upstream_pair.linked()
    first = ends(say(pair.blue, pair.to_red, ack_required=True, key="1")).message
    ends(pair.red.ack(thread="bd-1", message=first.id))
    fresh = pair.here.other_host("BlueLake")
    second = ends(say(fresh, pair.to_red, ack_required=True, key="2"), code=None).message
    assert pairs(ends(fresh.gate(thread="bd-1"), "ack_pending").pending) == [
        (second.id, pair.to_red)
    ]
    assert [m.body for m in ends(pair.red.thread("bd-1")).messages] == ["Taking auth."] * 2

    roll_back(pair.there, second.id)
    assert ends(say(pair.blue, pair.to_red, ack_required=True, key="3")).message.id == second.id
    ends(say(fresh, pair.to_red, ack_required=True, key="2"), "degraded", "message_gone")


def test_a_mistyped_name_or_project_creates_nobody(pair):
    before = pair.server.sql("SELECT id FROM agents")
    same_slug = pair.there.key.replace("b.claude", "b-claude")
    for address, code in [
        (f"RedStones@{pair.there.key}", "unknown_recipient"),
        ("RedStone", "unknown_recipient"),
        (f"RedStone@{same_slug}", "unknown_project"),
        ("RedStone@/no/such/project", "unknown_project"),
    ]:
        ends(say(pair.blue, address), "refused", code)
        ends(ask(pair.blue, address), "refused", code)
    assert (pair.server.sql("SELECT id FROM agents"), links(pair.here)) == (before, [])
    assert ends(say(pair.blue, pair.to_blue)).message.to == ("BlueLake",)


def test_a_namesake_is_not_overwritten_even_one_who_took_over_the_stand_in(upstream_pair):
    pair = upstream_pair.linked()
    ends(say(pair.blue, pair.to_red))
    ends(say(pair.here.other_host("BlueLake"), pair.to_red, body="From another host."))
    namesake, stand_in = pair.there.client("bluelake"), pair.there.rows("agents")
    ends(namesake.register(program="codex", model="other"), "refused", "name_in_use")
    ends(say(namesake, "RedStone"), "refused", "name_in_use")
    ends(hold(namesake, "src/**"), "refused", "name_in_use")
    assert pair.there.rows("agents") == stand_in
    takeover = {"name": "BlueLake", "program": "codex", "model": "other"}
    pair.server.call("register_agent", project_key=pair.there.key, **takeover)
    before = pair.there.rows("agents")
    ends(say(pair.blue, pair.to_red, body="Third."), "refused", "namesake")
    assert (pair.there.rows("agents"), len(pair.there.messages())) == (before, 2)


def test_a_send_whose_reply_was_lost_is_looked_for_there(server, proxy, tmp_path):
    pair = Pair(server, tmp_path, proxy.url).linked()
    proxy.inject("send_message", drop_reply)
    found = ends(say(pair.blue, pair.to_red)).message
    assert ends(pair.red.inbox(thread="bd-1")).messages[0].sender == pair.to_blue
    proxy.inject("send_message", drop_request)
    ends(say(pair.blue, pair.to_red), "degraded")
    ends(say(pair.blue, pair.to_red), "degraded", "write_unknown")
    assert len(ends(pair.blue.status()).unresolved) == 1
    assert [row["id"] for row in pair.there.messages()] == [found.id]
    assert proxy.calls.count("send_message") == 2


def test_mail_blocked_in_the_other_project_is_not_ok(pair):
    blue, green = pair.linked().blue, pair.here.green
    ends(hold(pair.red, "**"))
    [clash] = ends(say(blue, pair.to_red), "conflict", "mail_blocked").conflicts
    assert (clash.reservation.agent, clash.reservation.path) == (pair.to_red, "**")
    for _ in range(2):
        ends(say(blue, green.agent, pair.to_red, thread="bd-2"), "degraded", "partly_delivered")
    assert len(pair.here.messages("bd-2")) == 1
    assert pair.there.messages() == pair.there.messages("bd-2") == []


def test_a_project_whose_path_holds_a_models_name_is_reached(shared_servers, tmp_path):
    pair = Pair(shared_servers("upstream"), tmp_path / "octopus").linked()
    sent = ends(say(pair.blue, pair.to_red)).message
    assert [row["id"] for row in pair.there.messages()] == [sent.id]


def test_the_servers_own_block_is_reported(upstream_pair):
    pair = upstream_pair
    ends(ask(pair.blue, pair.to_red))
    ends(answer(pair.red, pair.to_blue))
    ends(pair.red.call("contact policy", policy="block_all"))
    assert ends(say(pair.blue, pair.to_red), "refused").unresolved == ()
    assert pair.there.messages() == []
