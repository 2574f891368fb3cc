import pytest

from tests.admin.support import KEY_IN_ROOT, dump, files, with_operator
from tests.support.servers import RealServer
from tests.support.team import ends, hold, say

pytestmark = pytest.mark.slow


def archive(server):
    found = files(server.storage_root)
    return {path: data for path, data in found.items() if "storage.sqlite3" not in path.name}


@pytest.mark.parametrize("default_layout", [False, True], ids=["inside", "outside"])
@pytest.mark.parametrize("kind", ["fork", "upstream"])
def test_backup_reset_and_restore_give_back_every_row_and_file(kind, default_layout, tmp_path):
    with RealServer(kind, default_layout=default_layout) as server:
        team = with_operator(server, tmp_path)
        admin, root, backup = team.admin, server.storage_root, tmp_path / "backup"
        ends(hold(team.blue, "src/**"))
        sent = ends(say(team.blue, team.green.agent, body="Größe ✓", ack_required=True))
        ends(team.green.ack(thread="bd-1", message=sent.message.id))

        token = admin.token("backup", to=backup)
        for live in (admin.backup(grant=token, to=backup), admin.do("reset", destroy=root)):
            assert ends(live, "ownership_conflict").owner.pid == server.pid
        rows = dump(server.database)
        assert len(rows["messages"][1]) >= 1
        server.kill()  # As a crash does: the latest rows are still in the log.
        before = archive(server)
        ends(admin.backup(grant=token, to=backup))

        ends(admin.do("reset", destroy=root))
        assert list(files(root)) == [root / KEY_IN_ROOT]
        assert not list(server.database.parent.glob("storage.sqlite3*"))

        ends(admin.do("restore", backup=backup, destroy=root))
        assert archive(server) == before
        assert dump(server.database) == rows

        # A start takes seconds, so each server is restarted in one layout.
        if (kind, default_layout) == ("upstream", True):
            server.start()
            ends(team.blue.check(["src/a.py"]))
            ends(team.blue.gate(thread="bd-1"))
        elif (kind, default_layout) == ("fork", False):
            assert_ids_and_keys_belong_to_one_mailbox(team, backup)


def assert_ids_and_keys_belong_to_one_mailbox(team, backup):
    server, admin, root = team.server, team.admin, team.server.storage_root
    blue, green, backed_up = team.blue, team.green.agent, team.messages()
    server.start()
    ends(say(blue, green, key="once", body="Later."))
    server.stop()
    ends(admin.do("restore", backup=backup, destroy=root))
    server.start()
    assert team.messages() == backed_up
    ends(admin.do("unbind"))  # Binding again derives the first mailbox's name.
    ends(team.client().bind(**team.binding))
    ends(say(blue, green, key="once", body="Later."))
    assert len(team.messages()) == len(backed_up) + 1

    server.stop()
    ends(admin.do("reset", destroy=root))
    server.start()
    ends(hold(blue, "src/**"), "degraded", "mailbox_changed")
    assert ends(admin.do("rebind"), code="new_mailbox").binding.ledger == "created"
    for name in (blue.agent, green):
        ends(team.client(name).register(program="pytest", model="none"))
    ends(say(blue, green, key="once", body="Other words."))
    assert [row["body_md"].splitlines()[0] for row in team.messages()] == ["Other words."]
    ends(blue.call("audit verify"))
