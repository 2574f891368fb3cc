import re
import subprocess
import sys
from contextlib import closing

import pytest

from agent_mail_adapter.engine import write_log
from agent_mail_adapter.state import database
from tests.support.faults import as_error
from tests.support.pairs import answer, ask, links
from tests.support.proxy import drop_reply, drop_request, rewrite
from tests.support.team import ends, say


def statuses(client):
    return [(c.to, c.status) for c in ends(client.call("contact list")).contacts]


def test_a_request_is_seen_answered_and_not_repeated(pair):
    blue, red = pair.blue, pair.red
    ends(say(blue, pair.to_red), "refused", "contact_required")
    ends(answer(red, pair.to_blue), "refused", "no_request")
    assert links(pair.here) == []
    ends(ask(blue, pair.to_red), code=None)
    ends(ask(blue, pair.to_red), code="already_pending")
    ends(say(blue, pair.to_red), "refused", "contact_pending")
    [request] = ends(red.inbox()).messages
    assert pair.to_blue in request.body
    ends(red.ack(thread=request.thread, message=request.id))
    assert pair.there.acknowledged(request.id) == {"RedStone"}
    ends(answer(red, pair.to_blue))
    ends(ask(blue, pair.to_red), code="already_approved")
    [contact] = ends(blue.call("contact list")).contacts
    assert (contact.to, contact.status, contact.reason) == (pair.to_red, "approved", "API change")
    assert links(pair.here) == ["approved"]
    ends(say(red, pair.to_blue), "refused", "contact_required")
    pair.server.execute("UPDATE agent_links SET expires_ts = datetime('now', '-1 minute')")
    ends(say(blue, pair.to_red), "refused", "contact_expired")
    assert pair.there.messages() == pair.here.messages() == []


def test_a_denial_outlasts_sends_requests_and_another_clients_override(pair):
    ends(ask(pair.blue, pair.to_red))
    ends(answer(pair.red, pair.to_blue, accept=False))
    ends(say(pair.blue, pair.to_red, ack_required=True), "refused", "contact_denied")
    ends(ask(pair.blue, pair.to_red), "refused", "contact_denied")
    assert (links(pair.here), pair.there.messages()) == (["blocked"], [])
    pair.here.plain_send(pair.blue, f"project:{pair.there.key.replace('-', '/')}#RedStone")
    assert links(pair.here) == ["approved"]
    ends(say(pair.blue, pair.to_red), "refused", "contact_denied")
    assert len(pair.there.messages()) == 1


def test_a_denial_inside_one_project_holds_on_every_host_until_it_is_lifted(team):
    blue, green = team.blue, team.green
    ends(ask(blue, "greencastle"))
    ends(say(blue, "GreenCastle"), "refused", "contact_pending")
    ends(answer(green, "BlueLake", accept=False))
    elsewhere = team.other_host("BlueLake")
    for sender in (blue, elsewhere):
        ends(say(sender, "BlueLake", cc=["GreenCastle"]), "refused", "contact_denied")
    assert statuses(blue) == [("GreenCastle", "denied")]
    assert (links(team), team.messages()) == (["blocked"], [])
    ends(answer(green, "BlueLake"))
    ends(say(elsewhere, "GreenCastle"))


def test_a_denial_of_one_who_never_asked_holds_on_this_host(team):
    blue, green = team.blue, team.green
    ends(answer(green, "BlueLake", accept=False), code="denied_on_this_host")
    ends(say(blue, "GreenCastle"), "refused", "contact_denied")
    ends(answer(green, "BlueLake"), code="denial_lifted")
    ends(say(blue, "GreenCastle"))


def test_policies_hold_where_the_server_would_deliver(team):
    blue, green = team.blue, team.green
    ends(say(blue, "GreenCastle"))  # Upstream approves a link by itself here.
    ends(team.ama("GreenCastle", "contact", "policy", "Block-All"))
    assert team.rows("agents", "name = 'GreenCastle'")[0]["contact_policy"] == "block_all"
    ends(say(blue, "GreenCastle", ack_required=True), "refused", "contact_blocked")
    ends(ask(blue, "GreenCastle"), "refused", "contact_blocked")
    ends(green.call("contact policy", policy="nobody"), "invalid")
    ends(green.call("contact policy", policy="contacts_only"))
    ends(say(blue, "GreenCastle"), "refused", "contact_required")
    assert len(team.messages()) == 1
    ends(ask(blue, "GreenCastle"))
    ends(answer(green, "BlueLake"))
    ends(say(blue, "GreenCastle"))


def test_a_link_made_by_another_client_counts_where_its_project_is_certain(pair):
    # Other tests share the server, and a namesake in any project would leave it uncertain.
    taken = {row["name"] for row in pair.server.sql("SELECT name FROM agents")}
    name = min({colour + "Mountain" for colour in ("Black", "Brown", "Orange", "White")} - taken)
    ends(pair.there.client(name).register(program="pytest", model="none"))
    whom = {"from_agent": "BlueLake", "to_agent": name}
    pair.here.plain("request_contact", **whom, to_project=pair.there.key)
    pair.there.plain("respond_contact", **whom, from_project=pair.here.key, accept=True)
    ends(say(pair.blue, f"{name}@{pair.there.key}"))


def test_an_approval_by_one_agent_is_not_its_namesakes(upstream_pair, tmp_path):
    pair = upstream_pair.linked()
    third = type(pair.here)(pair.server, tmp_path / "c")
    ends(say(pair.blue, f"{third.red.agent}@{third.key}"), "refused", "contact_required")
    assert links(pair.here) == ["approved"]


def test_a_request_whose_reply_was_lost_is_found(proxied, proxy):
    blue, green = proxied.blue, proxied.green
    proxy.inject("request_contact", drop_reply)
    assert ends(ask(blue, green.agent)).unresolved == ()
    assert proxy.calls.count("request_contact") == 1


def states(team, operation):
    with closing(database.connect(str(team.home))) as stored:
        query = "SELECT state FROM writes WHERE operation = ? ORDER BY id"
        return [state for (state,) in stored.execute(query, (operation,))]


@pytest.mark.parametrize(("old", "new"), [("open", "block_all"), ("block_all", "open")])
def test_a_policy_whose_reply_was_lost_loosens_nothing_and_is_never_called_failed(
    faulty, monkeypatch, old, new
):
    team, proxy = faulty
    ends(team.green.call("contact policy", policy=old))
    proxy.inject("set_contact_policy", drop_reply)
    [write] = ends(team.green.call("contact policy", policy=new), "degraded").unresolved
    assert team.rows("agents", "name = 'GreenCastle'")[0]["contact_policy"] == new
    assert ends(team.green.status()).unresolved == (write,)
    monkeypatch.setattr(write_log, "SETTLE_SECONDS", 0)
    overdue = ends(team.green.status())
    assert overdue.unresolved == ()
    assert f"Whether contact policy {write.id} landed: no read shows it." in overdue.not_observed
    assert states(team, "contact policy") == ["done", "abandoned"]
    # The server itself lets a message pass that asks for an acknowledgement.
    sent = say(team.blue, "GreenCastle", ack_required=True)
    assert sent.code == "contact_blocked"  # Nothing shows which of the two the server has.
    assert team.messages() == []
    ends(team.green.call("contact policy", policy="open"))
    ends(say(team.blue, "GreenCastle", ack_required=True))


def test_an_earlier_answer_does_not_pass_for_a_lost_one(faulty):
    team, proxy = faulty
    ends(ask(team.blue, "GreenCastle"))
    ends(answer(team.green, "BlueLake"))
    proxy.inject("respond_contact", drop_request)
    [write] = ends(answer(team.green, "BlueLake"), "degraded").unresolved
    assert "Gave up" in ends(team.green.abandon(write=write.id)).summary


def test_a_write_that_can_no_longer_be_looked_for_is_given_up(faulty, monkeypatch):
    team, proxy = faulty
    proxy.inject("request_contact", drop_request)
    ends(ask(team.blue, "GreenCastle"), "degraded")
    [green] = team.rows("agents", "name = 'GreenCastle'")
    team.server.execute("DELETE FROM agents WHERE id = ?", green["id"])
    monkeypatch.setattr(write_log, "SETTLE_SECONDS", 0)
    assert ends(team.blue.status()).unresolved == ()
    assert states(team, "contact request") == ["abandoned"]


def test_a_policy_that_was_stored_before_an_error_holds(faulty):
    team, proxy = faulty
    proxy.inject("set_contact_policy", rewrite(as_error))
    assert ends(team.green.call("contact policy", policy="block_all"), "degraded").unresolved
    assert team.rows("agents", "name = 'GreenCastle'")[0]["contact_policy"] == "block_all"
    ends(say(team.blue, "GreenCastle", ack_required=True), "refused", "contact_blocked")


@pytest.mark.parametrize(("fault", "state"), [(drop_reply, "done"), (drop_request, "failed")])
def test_an_overdue_answer_is_looked_for(faulty, monkeypatch, fault, state):
    team, proxy = faulty
    ends(ask(team.blue, "GreenCastle"))
    proxy.inject("respond_contact", fault)
    ends(answer(team.green, "BlueLake"), "degraded")
    monkeypatch.setattr(write_log, "SETTLE_SECONDS", 0)
    assert ends(team.green.status()).unresolved == ()
    assert links(team) == ["approved" if state == "done" else "pending"]
    assert states(team, "contact respond") == [state]


def test_a_write_that_has_landed_is_not_given_up(faulty):
    team, proxy = faulty
    ends(ask(team.blue, "GreenCastle"))
    proxy.inject("respond_contact", drop_reply)
    [write] = ends(answer(team.green, "BlueLake"), "degraded").unresolved
    assert "nothing was given up" in ends(team.green.abandon(write=write.id)).summary
    assert states(team, "contact respond") == ["done"]


@pytest.mark.parametrize("address", ["Red@relative", "Red@", "@/srv", "Red Stone", "a@/x\ny"])
def test_a_malformed_address_is_invalid(one_team, address):
    ends(say(one_team.client("BlueLake"), address), "invalid")


def test_a_local_send_reads_the_links_once_and_loads_no_other_subject(proxied, proxy):
    blue, green = proxied.blue, proxied.green
    script = (
        "import sys; from agent_mail_adapter import Client\n"
        f"mail = Client(project={proxied.key!r}, agent={blue.agent!r})\n"
        f"mail.send(thread='t', to=[{green.agent!r}], subject='s', body='b').raise_for_outcome()\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True)
    others = re.findall(r"adapter\.(?:products|overview|audit|hosted_email)\.(\w+)", loaded)
    assert others == []
    assert proxy.calls.count("list_contacts") == 1
