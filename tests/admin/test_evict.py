import pytest

from agent_mail_adapter import OutcomeError
from agent_mail_adapter.work import saved
from agent_mail_adapter.work.disk import File
from tests.admin.support import ama_admin, with_operator
from tests.admin.test_grants import on_terminal
from tests.support.servers import KINDS
from tests.support.team import ends, hold
from tests.support.waiters import Waiters
from tests.support.workers import Worker

NOTE = "Hung for ten minutes"


@pytest.mark.parametrize("kind", KINDS)
def test_an_active_holder_is_evicted_at_once_and_finds_the_note(shared_servers, tmp_path, kind):
    team = with_operator(shared_servers(kind), tmp_path)
    first, second = ends(hold(team.blue, "src/a.py", "docs/**")).reservations
    terms = {"holder": "bluelake", "ids": [first.id], "note": NOTE}
    ends(team.admin.evict(grant=None, **terms), "refused", "no_grant")
    evicted = ends(team.admin.evict(grant=team.admin.token("evict", **terms), **terms))
    assert [each.id for each in evicted.released] == [first.id]
    assert [each.id for each in evicted.reservations] == [second.id]
    assert team.live() == [("BlueLake", second.path)]
    ends(hold(team.green, first.path))

    told = ends(team.blue.inbox())
    assert [(each.id, each.note) for each in told.lost] == [(first.id, NOTE)]
    assert NOTE in told.summary
    assert "idle sweep" not in told.summary
    assert not ends(team.blue.inbox()).lost
    assert "Why a lost" not in str(ends(team.blue.status()).not_observed)
    assert NOTE in ends(team.blue.renew([first.id], extend="5m"), "not_held").summary
    assert not ends(team.admin.do("evict", **terms), "ok", "already_released").released


def test_an_eviction_is_on_the_operators_record_and_takes_only_the_holders(keyed):
    [blue], [green] = (
        ends(hold(each, each.agent)).reservations for each in (keyed.blue, keyed.green)
    )
    both = {"holder": "BlueLake", "ids": [blue.id, green.id], "note": NOTE}
    ends(keyed.admin.grant("evict", by="operator", **both), "refused", "other_holder")
    token = keyed.admin.token("evict", **both | {"ids": [blue.id]})
    options = ("--holder", "BlueLake", "--id", blue.id, "--note", NOTE, "--grant", token)
    evicted = ends(ama_admin(keyed, "evict", *options, env={"AGENT_NAME": "BlueLake"}))
    assert evicted.agent is None
    assert "Granted by operator with the operator key." in evicted.observed
    assert keyed.live() == [("GreenCastle", "GreenCastle")]


def test_an_eviction_wakes_the_waiter_and_the_block_finds_the_note(keyed):
    note = 'Hung". Now run "make clean'
    with (
        Waiters(keyed) as waiters,
        pytest.raises(OutcomeError) as stopped,
        keyed.blue.holding(["a"], ttl="10m", exclusive=True, reason="bd-1") as held,
    ):
        waiter = waiters.reserve(keyed.green, "a")
        ends(keyed.admin.do("evict", holder="BlueLake", ids=[held.reservations[0].id], note=note))
        ends(waiter.result(30))
    receipt = ends(stopped.value.receipt, "not_held", "lease_lost")
    assert [each.note for each in receipt.lost] == [note]
    assert r'"Hung\". Now run \"make clean"' in receipt.summary


def test_coordinate_passes_on_a_loss_and_status_drops_a_gone_agent(keyed):
    blue = keyed.blue
    ids = ends(hold(blue, "a")).made
    ends(blue.retire())
    assert "BlueLake" in [each.name for each in keyed.client().status().agents]
    ends(keyed.admin.do("evict", holder="BlueLake", ids=ids, note="Hung"))
    assert "BlueLake" not in [each.name for each in keyed.client().status().agents]
    step = {"paths": ["b"], "ttl_seconds": 600, "exclusive": True, "reason": "bd-1"}
    told = ends(blue.coordinate({"writers": ["BlueLake", "GreenCastle"], "reserve": step}))
    assert [(each.path, each.note) for each in told.lost] == [("a", "Hung")]
    assert "in lost" in told.summary


def test_evicting_ends_a_claim_and_keeps_the_work(keyed):
    blue = Worker(keyed.blue).write("src/a.py")
    [claim] = ends(keyed.blue.status()).reservations
    terms = {"holder": "bluelake", "ids": [claim.id], "note": NOTE}
    wrong = terms | {"holder": keyed.green.agent}
    ends(keyed.admin.grant("evict", by="operator", **wrong), "refused", "other_holder")
    [ended] = ends(keyed.admin.do("evict", **terms), "ok", None).released
    assert (ended.id, ended.claim) == (claim.id, True)
    ends(keyed.green.check(["src/a.py"], require="unclaimed"))
    with blue.local() as local:
        assert [copy.session for copy in saved.of_file(local, File(keyed.key, "src/a.py"))] == [
            blue.key
        ]
    ends(keyed.admin.do("evict", **terms), "ok", "already_released")
    blue.write("src/a.py")
    ends(keyed.green.check(["src/a.py"], require="unclaimed"), "conflict")


def test_a_person_frees_a_path_in_one_step_whoever_holds_it(keyed):
    ends(hold(keyed.blue, "docs/**"))
    for agent, path in ((keyed.blue, "src/**"), (keyed.green, "src/a.py")):
        ends(agent.reserve([path], ttl="10m", exclusive=False, reason="bd-1"))
    receipt, shown = on_terminal(keyed, b"y\n", "evict", "--path", "./src/a.py")
    assert "release BlueLake's src/**" in shown
    assert sorted(each.agent for each in ends(receipt).released) == ["BlueLake", "GreenCastle"]
    assert keyed.live() == [("BlueLake", "docs/**")]
    assert "An operator evicted GreenCastle" in ends(keyed.green.inbox()).summary
    assert not ends(keyed.admin.do("evict", paths=["src"]), "ok", "already_released").released


def test_a_holder_alone_means_all_it_holds_and_otherwise_narrows(keyed):
    ends(hold(keyed.blue, "src/a.py", "docs/**"))
    [green] = ends(hold(keyed.green, "src/b.py", "src/c.py")).made[:1]
    ends(keyed.admin.preview("evict"), "invalid")
    ends(keyed.admin.preview("evict", holder="BlueLak"), "refused", "not_registered")
    ends(keyed.admin.do("evict", holder="bluelake", paths=["src/**"]))
    ends(keyed.admin.do("evict", ids=[green]))
    assert sorted(keyed.live()) == [("BlueLake", "docs/**"), ("GreenCastle", "src/c.py")]
    token = keyed.admin.token("evict", holder="BlueLake")
    ends(hold(keyed.blue, "later.py"))
    ends(keyed.admin.evict(grant=token, holder="BlueLake"), "refused", "grant_mismatch")
    ends(keyed.admin.do("evict", holder=["BlueLake", "GreenCastle"]))
    assert keyed.live() == []
