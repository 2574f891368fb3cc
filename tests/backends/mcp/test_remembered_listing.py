"""An answer reflects every operation that finished before the call began."""

import shutil
import sqlite3
import threading
from contextlib import closing, contextmanager

import pytest

from agent_mail_adapter import OutcomeError
from agent_mail_adapter.state import cache
from tests.support.faults import LISTING, RELEASE, RENEW, RESERVE, expiry, ids, until
from tests.support.proxy import after, before, drop_reply, drop_request
from tests.support.team import Team, ends, hold, say

pytestmark = pytest.mark.slow


def listings(proxy, call):
    proxy.calls.clear()
    ends(call())
    return sum(name.startswith(LISTING) for name in proxy.calls)


def free(client, path):
    return client.check([path], require="unclaimed")


@pytest.fixture
def warm(proxied, proxy):
    """Blue holds a path and green another, and the listing is remembered."""
    ends(hold(proxied.blue, "lib/blue.py"))
    ends(hold(proxied.green, "lib/green.py"))
    assert listings(proxy, lambda: free(proxied.blue, "lib/x.py")) == 0
    return proxied


def test_a_write_does_not_ask_the_same_process_for_its_tools_again(warm, proxy):
    listings(proxy, lambda: hold(warm.blue, "lib/x.py"))
    assert "tools/list" not in proxy.calls
    assert ("BlueLake", "lib/x.py") in warm.live()


def test_it_saves_the_listings_that_it_should(warm, proxy):
    blue = warm.blue
    # The fork's releases leave no trace, so there a row that decides the answer is listed again.
    if_held = int(warm.server.kind == "fork")
    ends(say(blue, "GreenCastle"))
    assert listings(proxy, lambda: hold(blue, "lib/x.py")) == 0
    first, _, lease = ids_live(warm)
    assert listings(proxy, lambda: blue.check(["lib/x.py"])) == if_held
    assert listings(proxy, lambda: blue.renew([lease], extend=60)) == 0
    assert listings(proxy, lambda: blue.renew([first, lease], extend=60)) == if_held
    assert listings(proxy, blue.status) == if_held
    assert listings(proxy, lambda: blue.release([lease])) == 0
    assert listings(proxy, lambda: blue.release([first])) == 0
    assert listings(proxy, lambda: hold(warm.green, "lib/x.py")) == 0
    warm.plain_reserve(warm.green, "lib/y.py")
    assert listings(proxy, lambda: hold(blue, "lib/z.py")) == 1


def test_a_plain_clients_reserve_renewal_and_release_show(warm):
    blue = warm.blue
    warm.plain_reserve(warm.green, "lib/x.py", ttl_seconds=600)
    ends(free(blue, "lib/x.py"), "conflict")
    warm.plain(RENEW, agent_name="GreenCastle", extend_seconds=3000)
    assert ends(free(blue, "lib/x.py"), "conflict").conflicts[0].reservation.ttl_seconds > 3000
    warm.plain(RELEASE, agent_name="GreenCastle")
    ends(free(blue, "lib/x.py"))
    warm.plain(RELEASE, agent_name="BlueLake")
    ends(blue.check(["lib/blue.py"]), "not_held")


@pytest.mark.parametrize("when", [before, after])
def test_a_peers_write_next_to_ones_own_shows(warm, proxy, when):
    blue = warm.blue
    proxy.inject(RESERVE, when(lambda: warm.plain_reserve(warm.green, "lib/x.py")))
    own = ends(hold(blue, "lib/x.py"), "conflict" if when is before else "ok").made
    assert ids(blue.reservations().reservations) == ids_live(warm)
    [first] = ids_live(warm)[:1]
    for tool, write in [
        (RENEW, lambda: blue.renew([first], extend=60)),
        (RELEASE, lambda: blue.release(own)),
    ]:
        path = f"lib/{tool}.py"
        proxy.inject(tool, when(lambda path=path: warm.plain_reserve(warm.green, path)))
        ends(write())
        ends(free(blue, path), "conflict")


def ids_live(team):
    return [row["id"] for row in team.rows("file_reservations", "released_ts IS NULL")]


@contextmanager
def reserve_under_way(team, client, path):
    """A plain reserve that the server has counted, and finishes only when the block ends."""

    def calls():
        tools = team.server.read("tooling/metrics")["tools"]
        return [tool["calls"] for tool in tools if tool["name"] == RESERVE]

    [project] = team.server.sql("SELECT slug FROM projects WHERE human_key = ?", team.key)
    lock = team.server.storage_root / "projects" / project["slug"] / ".archive.lock"
    counted, peer = calls(), threading.Thread(target=team.plain_reserve, args=(client, path))
    lock.touch()
    peer.start()
    try:
        until(lambda: calls() != counted)
        yield
    finally:
        lock.unlink(missing_ok=True)
        peer.join()


def test_a_write_that_was_under_way_during_the_listing_shows(warm):
    with reserve_under_way(warm, warm.green, "lib/x.py"):
        ends(free(warm.blue, "lib/x.py"))
    ends(free(warm.blue, "lib/x.py"), "conflict")


def test_expiry_shows(warm):
    warm.plain_reserve(warm.green, "lib/x.py", ttl_seconds=2)
    ends(free(warm.blue, "lib/y.py"))
    until(lambda: warm.rows("file_reservations", "expires_ts < datetime('now')"))
    ends(free(warm.blue, "lib/x.py"))


@pytest.mark.parametrize("is_back", [True, False])
def test_a_peers_sweep_shows(warm, is_back):
    warm.idle(warm.green, 40)
    warm.plain_send(warm.blue, "BlueLake")
    if is_back:
        warm.idle(warm.green, 0)
    ends(free(warm.blue, "lib/green.py"))
    assert warm.live() == [("BlueLake", "lib/blue.py")]


def swept_unnoticed(team, *, in_due_time=False):
    """Green's lease is swept by a peer's send, and green comes back and takes another.

    Unless it is `in_due_time`, the sweep is earlier than the adapter has reason to expect.
    """
    _, swept = ids_live(team)
    if in_due_time:
        team.idle(team.green, 9)
        ends(team.green.renew([swept], extend=60))
    team.idle(team.green, 40)
    team.plain_send(team.blue, "BlueLake")
    [kept] = ends(hold(team.green, "lib/later.py")).made
    assert ids_live(team)[1:] == [kept]
    return swept, kept


@pytest.mark.parametrize("fault", [None, drop_request, drop_reply])
def test_a_lease_that_may_have_been_swept_is_listed_before_its_release(warm, proxy, fault):
    swept, kept = swept_unnoticed(warm, in_due_time=True)
    # The renewal vouches for 21 minutes, and this call may take longer.
    patient = warm.client("GreenCastle", timeout="25m")
    if fault:
        proxy.inject(RELEASE, fault)
    receipt = patient.release([swept, kept])
    ends(receipt, "degraded" if fault is drop_request else "ok")
    assert ids(receipt.released) == ([] if fault is drop_request else [kept])
    assert ids(receipt.left) == ids_live(warm)[1:]
    status = ends(warm.green.status(full=True))
    assert (ids(status.lost), ids(status.released)) == ([swept], ids(receipt.released))


def test_the_reply_shows_a_sweep_that_came_early(warm):
    swept, kept = swept_unnoticed(warm)
    ends(warm.green.release([swept, kept]), code="already_released")
    [lease] = ends(hold(warm.green, "lib/last.py")).made
    warm.server.execute("UPDATE file_reservations SET released_ts = expires_ts WHERE id = ?", lease)
    assert ends(warm.green.release([lease]), code="already_released").released == ()
    assert lease in ids(ends(warm.green.status()).lost)


def test_work_under_leases_of_which_one_ended_unseen_is_not_ok(proxied):
    terms = {"ttl": "10m", "exclusive": True, "reason": "bd-1"}
    with pytest.raises(OutcomeError) as raised, proxied.blue.holding(["a.py", "b.py"], **terms):
        end = "UPDATE file_reservations SET released_ts = expires_ts WHERE id = ?"
        proxied.server.execute(end, ids_live(proxied)[0])
    ends(raised.value.receipt, "not_held", "lease_lost")
    assert proxied.live() == []


def test_a_refusal_does_not_take_a_swept_lease_for_live(warm):
    swept, _ = swept_unnoticed(warm)
    ends(warm.green.renew([swept], extend="24h"), "not_held")


def test_ids_that_a_restored_mailbox_gives_out_again_prove_nothing(warm, proxy):
    ends(warm.blue.release(ends(hold(warm.blue, "notes.txt")).made))
    warm.server.execute("DELETE FROM file_reservations WHERE id > ?", ids_live(warm)[-1])
    warm.plain(RENEW, agent_name="GreenCastle")  # Any change ends the remembered listing.
    proxy.inject(RESERVE, before(lambda: warm.plain_reserve(warm.green, "docs/a.md")))
    ends(hold(warm.blue, "docs/**"), "conflict", "beaten")


@pytest.mark.parametrize("both", [False, True])
def test_a_swept_lease_is_not_renewed_and_nor_is_one_named_with_it(warm, both):
    swept, kept = swept_unnoticed(warm)
    before = expiry(warm, kept)
    receipt = ends(warm.green.renew([swept, kept] if both else [swept], extend=60), "not_held")
    assert (ids(receipt.lost), expiry(warm, kept)) == ([swept], before)
    assert swept not in ids_live(warm)


@pytest.mark.parametrize("old_copy", [False, True], ids=["absent", "an old copy"])
def test_a_root_that_is_not_the_servers_gets_no_shortcut(server, proxy, tmp_path, old_copy):
    root = tmp_path / "root"
    team = Team(server, tmp_path, url=proxy.url, storage_root=root)
    blue, green = team.blue, team.green
    ends(hold(blue, "lib/first.py"))
    if old_copy:
        [project] = server.sql("SELECT slug FROM projects WHERE human_key = ?", team.key)
        for part in (".git/logs", f"projects/{project['slug']}"):
            shutil.copytree(server.storage_root / part, root / part)
    assert listings(proxy, lambda: hold(blue, "lib/blue.py")) == 1  # The ids spare the second.
    with reserve_under_way(team, green, "lib/x.py"):
        ends(free(blue, "lib/x.py"))
    ends(free(blue, "lib/x.py"), "conflict")
    proxy.inject(RESERVE, before(lambda: team.plain_reserve(green, "docs/a.md")))
    ends(hold(blue, "docs/**"), "conflict", "beaten")


def test_a_read_that_fails_just_before_a_write_is_not_taken_for_the_write(warm, proxy):
    with closing(sqlite3.connect(warm.home / cache.FILE)) as kept, kept:
        kept.execute(f"DELETE FROM cache_{cache.FORMAT} WHERE kind = 'offer'")
    proxy.inject("tools/list", drop_reply)
    assert ends(hold(warm.blue, "lib/x.py"), "degraded", "reply_lost").unresolved == ()
    assert ("BlueLake", "lib/x.py") not in warm.live()
    ends(hold(warm.blue, "lib/x.py"))
