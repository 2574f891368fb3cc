"""Who may set an operator key without a terminal."""

import shutil

import pytest

from agent_mail_adapter.admin import operator_key
from tests.admin.support import KEY, KEY_IN_ROOT, KEY_VARIABLE, ama_admin
from tests.admin.test_files import rebound
from tests.support.team import Team, ends

SETTING = ("set-key", "--key-env", KEY_VARIABLE)


@pytest.fixture
def fresh(stopped, monkeypatch):
    """A state folder with only a binding, and a caller with no terminal and a key of its own."""

    def no_terminal(*_, without_terminal, **__):
        raise without_terminal

    monkeypatch.setattr(operator_key.terminal, "confirm", no_terminal)
    monkeypatch.setenv(KEY_VARIABLE, "mine")
    for path in (*stopped.home.glob("journal*"), stopped.home / "operator-keys.json"):
        path.unlink()
    return stopped


def set_key(team):
    return team.admin.set_key(key_env=KEY_VARIABLE)


@pytest.mark.parametrize("evidence", ["key", "archive", "database", "damage", "no answer"])
def test_any_sign_of_use_keeps_a_fresh_state_folder_from_setting_its_own(fresh, evidence):
    if evidence != "key":
        (fresh.root / KEY_IN_ROOT).unlink()
    if evidence != "archive":
        shutil.rmtree(fresh.root / "projects")
    for path in fresh.root.glob("storage.sqlite3*") if evidence != "database" else ():
        path.unlink()
    if evidence != "no answer" and evidence != "database":
        fresh.database.write_bytes(b"not a database" * 100 if evidence == "damage" else b"")
    ends(set_key(fresh), "refused", "needs_terminal")
    ends(fresh.admin.grant("reset", by="me", destroy=fresh.root), "refused", "not_authorized")


def test_the_roots_own_key_needs_no_terminal_and_no_other_opens_it(fresh, monkeypatch):
    own = (fresh.root / KEY_IN_ROOT).read_bytes()
    shutil.rmtree(fresh.root)
    fresh.root.mkdir()
    fresh.database.touch()
    ends(set_key(fresh))
    (fresh.root / KEY_IN_ROOT).write_bytes(own)  # Replaced through another folder.
    ends(fresh.admin.grant("unbind", by="me"), "refused", "wrong_key")
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    (fresh.home / "operator-keys.json").unlink()
    ends(set_key(fresh))
    ends(fresh.admin.grant("unbind", by="me"))


def test_a_key_that_only_the_state_folder_has_still_grants(stopped):
    (stopped.root / KEY_IN_ROOT).unlink()
    ends(stopped.admin.grant("unbind", by="me"))
    ends(set_key(stopped))
    assert (stopped.root / KEY_IN_ROOT).stat().st_mode & 0o077 == 0


def test_of_a_root_on_another_host_the_server_is_asked(one_team, tmp_path):
    one_team.blue  # noqa: B018
    other = Team(one_team.server, tmp_path / "other")
    rebound(other, storage_root=str(tmp_path / "far"), database=None)
    assert "has had agents" in ends(ama_admin(other, *SETTING), "refused").summary


def test_a_key_from_an_empty_root_does_not_follow_a_rebind_to_one_in_use(fresh, one_team):
    one_team.blue  # noqa: B018
    root = one_team.server.storage_root
    (root / KEY_IN_ROOT).unlink(missing_ok=True)
    shutil.rmtree(fresh.root)
    fresh.root.mkdir()
    fresh.database.touch()
    ends(set_key(fresh))
    ends(fresh.admin.do("rebind", url=one_team.server.url, storage_root=root))
    ends(fresh.admin.grant("reset", by="me", destroy=root), "refused", "not_authorized")
