import shutil

from agent_mail_adapter.state import bindings
from tests.admin.support import with_operator
from tests.support.proxy import FaultProxy
from tests.support.servers import make_repo
from tests.support.team import ends, hold, say


def bound(team):
    return bindings.load(str(team.home))


def second_project(team):
    other = make_repo(team.folder / "other")
    ends(team.client(project=other).bind(**team.binding))
    return other


def test_a_new_port_moves_every_binding_of_the_root_and_keeps_the_keys(keyed):
    second_project(keyed)
    first = ends(say(keyed.blue, keyed.green.agent, key="once"))
    mailboxes = {binding.mailbox for binding in bound(keyed)}
    with FaultProxy(keyed.server.url) as proxy:
        ends(keyed.admin.do("rebind", url=proxy.url), code="same_mailbox")
        assert [binding.url for binding in bound(keyed)] == [proxy.url] * 2
        assert {binding.mailbox for binding in bound(keyed)} == mailboxes
        ends(say(keyed.blue, keyed.green.agent, key="once", body="Other words."), "refused")
        assert ends(say(keyed.blue, keyed.green.agent, key="once")).message.id == first.message.id


def test_a_rebind_that_reaches_nothing_changes_nothing(keyed):
    with FaultProxy(keyed.server.url) as proxy:
        closed = proxy.url
    before = bound(keyed)
    ends(keyed.admin.do("rebind", url=closed), "unavailable")
    ends(keyed.admin.preview("rebind", am="/opt/am"), "ownership_conflict")
    ends(keyed.admin.preview("rebind", am="/opt/am", url=closed), "invalid")
    assert bound(keyed) == before


def test_another_mailbox_takes_the_key_along_and_no_ids(keyed, shared_servers):
    [before], fork = bound(keyed), shared_servers("fork")
    with_operator(fork, keyed.folder / "other")  # That root has the same key.
    receipt = keyed.admin.do("rebind", url=fork.url, storage_root=fork.storage_root)
    assert ends(receipt, code="new_mailbox").binding.database == str(fork.database)
    assert bound(keyed)[0].mailbox != before.mailbox
    ends(hold(keyed.blue, "src/**"))
    ends(keyed.admin.do("unbind"))


def test_a_moved_project_keeps_its_ledger(keyed):
    ends(hold(keyed.blue, "src/**"))
    keyed.admin.project = moved = keyed.repo.rename(keyed.folder / "moved")
    ends(keyed.admin.do("rebind", moved_from=keyed.repo), code="same_mailbox")
    ends(keyed.client("BlueLake", project=moved).check(["src/a.py"]))


def test_unbind_drops_one_binding_even_of_a_deleted_project(keyed):
    other = second_project(keyed)
    shutil.rmtree(other)
    ends(keyed.admin.do("unbind", project=other))
    assert [binding.checkout for binding in bound(keyed)] == [keyed.key]
    ends(keyed.admin.do("guard-install"))
    ends(keyed.admin.preview("unbind"), "refused", "guard_installed")
    ends(keyed.admin.do("guard-uninstall"))
    ends(keyed.admin.do("unbind"))
    ends(keyed.client().call("reservations"), "refused", "not_bound")
