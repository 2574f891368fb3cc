import json
import os
import sqlite3
from contextlib import closing

import pytest

from agent_mail_adapter.admin.mailbox import swap
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.state import bindings
from tests.admin.support import KEY_IN_ROOT, dump, files
from tests.support.proxy import FaultProxy
from tests.support.servers import git, make_repo
from tests.support.team import ends

pytestmark = pytest.mark.slow


def rebound(stopped, **changes):
    with bindings.editing(str(stopped.home), Deadline(5)) as bound:
        bound[0] = bound[0]._replace(**changes)


def restore(stopped):
    return stopped.admin.do("restore", backup=stopped.backup, destroy=stopped.root)


def test_a_backup_changes_nothing_and_is_private(stopped):
    before = files(stopped.root)
    receipt = ends(stopped.admin.do("backup", to=stopped.backup))
    assert files(stopped.root) == before
    assert [check.name for check in receipt.checks] == ["database", "archive"]
    assert stopped.backup.stat().st_mode & 0o077 == 0
    assert os.listdir(stopped.backup.parent) == ["monday"]
    ends(stopped.admin.preview("backup", to=stopped.backup), "refused", "backup_exists")


def test_a_backup_lies_outside_the_root_under_any_spelling(stopped, tmp_path):
    (tmp_path / "link").symlink_to(stopped.root)
    for target in (stopped.root / "backups" / "a", tmp_path / "link" / "a"):
        ends(stopped.admin.grant("backup", by="me", to=target), "refused", "backup_in_root")


def test_a_damaged_database_makes_no_backup_but_can_be_restored(stopped):
    ends(stopped.admin.do("backup", to=stopped.backup))
    rows = dump(stopped.database)
    stopped.database.write_bytes(b"not a database" * 100)
    ends(stopped.admin.do("backup", to=stopped.backup.with_name("b")), "degraded", "backup_failed")
    assert os.listdir(stopped.backup.parent) == ["monday"]
    ends(restore(stopped))
    assert dump(stopped.database) == rows


@pytest.mark.parametrize("harm", ["edited", "missing", "added", "row", "escape"])
def test_a_backup_that_is_not_as_it_was_made_is_refused(stopped, harm):
    admin, backup = stopped.admin, stopped.backup
    ends(admin.do("backup", to=backup))
    token = admin.token("restore", backup=backup, destroy=stopped.root)
    letter = next(backup.rglob("*.md"))
    if harm == "edited":
        letter.write_text("Other words.")
    elif harm == "missing":
        letter.unlink()
    elif harm == "added":
        letter.with_name("extra.md").touch()
    elif harm == "row":
        with closing(sqlite3.connect(backup / "database.sqlite3")) as database, database:
            database.execute("UPDATE agents SET model = 'other'")
    else:
        manifest = json.loads((backup / "manifest.json").read_text())
        manifest["entries"].append("projects/..")
        (backup / "manifest.json").write_text(json.dumps(manifest))
    before = files(stopped.root)
    ends(admin.restore(grant=token, backup=backup, destroy=stopped.root), "refused", "bad_backup")
    assert files(stopped.root) == before


def test_a_restore_that_fails_at_any_step_leaves_the_root_as_it_was(stopped, monkeypatch):
    ends(stopped.admin.do("backup", to=stopped.backup))
    next(stopped.root.rglob("*.md")).write_text("Written since.")
    before, bound, rename = files(stopped.root), bindings.load(str(stopped.home)), os.rename
    for step in range(99):
        renames = iter(range(99))

        def failing(source, target, renames=renames, step=step):
            if next(renames) == step:
                raise OSError("No space left on device")
            rename(source, target)

        monkeypatch.setattr(swap.os, "rename", failing)
        if (receipt := restore(stopped)).outcome == "ok":
            break
        ends(receipt, "degraded", "restore_failed")
        assert files(stopped.root) == before
        assert bindings.load(str(stopped.home)) == bound
    assert step >= 8
    assert bindings.load(str(stopped.home))[0].mailbox != bound[0].mailbox


def test_reset_leaves_what_is_not_the_mailbox(stopped):
    for name in ("notes.txt", "backups/old/database.sqlite3", "projects/mine/agents/plan.md"):
        (stopped.root / name).parent.mkdir(parents=True, exist_ok=True)
        (stopped.root / name).write_text("Mine.")
    ends(stopped.admin.do("reset", destroy=stopped.root))
    assert sorted(os.listdir(stopped.root)) == [KEY_IN_ROOT, "backups", "notes.txt", "projects"]
    assert os.listdir(stopped.root / "projects") == ["mine"]


def test_reset_leaves_a_repository_that_the_server_moved_into(stopped):
    (stopped.root / "notes.txt").write_text("Mine.")
    git(stopped.root, "add", "notes.txt")
    git(stopped.root, "commit", "--quiet", "--message=Notes")
    history = files(stopped.root / ".git")
    ends(stopped.admin.do("reset", destroy=stopped.root))
    assert sorted(os.listdir(stopped.root)) == [KEY_IN_ROOT, ".git", ".gitattributes", "notes.txt"]
    assert files(stopped.root / ".git") == history


def test_reset_refuses_a_root_that_holds_a_project_or_the_home_folder(stopped, monkeypatch):
    def reset():
        return stopped.admin.grant("reset", by="me", destroy=stopped.root)

    for home in (stopped.root, stopped.root / "users" / "me"):
        with monkeypatch.context() as patch:
            patch.setenv("HOME", str(home))
            ends(reset(), "refused", "unsafe_root")
    ends(reset())
    project = str(make_repo(stopped.root / "work" / "shop"))
    rebound(stopped, repository=project, checkout=project)
    stopped.admin.project = project
    ends(reset(), "refused", "unsafe_root")


def test_destroy_must_spell_out_the_root_and_no_refusal_does(stopped):
    for receipt, outcome in (
        (stopped.admin.grant("reset", by="me"), "invalid"),
        (stopped.admin.grant("reset", by="me", destroy=stopped.root.parent), "refused"),
        (stopped.admin.reset(grant=None, destroy="/"), "refused"),
    ):
        assert str(stopped.root) not in ends(receipt, outcome).to_json()


def test_a_database_that_is_unknown_or_another_programs_is_refused(stopped, tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as other:
        other.execute("CREATE TABLE orders (id)")
    for database, code in (
        (str(tmp_path / "shop.db"), "not_a_mailbox"),
        (None, "database_unknown"),
    ):
        rebound(stopped, database=database)
        ends(stopped.admin.preview("reset", destroy=stopped.root), "refused", code)


def test_a_server_that_cannot_be_seen_but_answers_owns_the_root(stopped, shared_servers):
    with FaultProxy(shared_servers("upstream").url) as proxy:
        rebound(stopped, url=proxy.url)
        receipt = ends(stopped.admin.do("reset", destroy=stopped.root), "ownership_conflict")
    assert receipt.owner.url == proxy.url
    assert stopped.database.exists()


def test_an_empty_database_makes_no_backup(stopped):
    for path in stopped.root.glob("storage.sqlite3*"):
        path.write_bytes(b"")
    receipt = ends(stopped.admin.do("backup", to=stopped.backup), "degraded", "backup_failed")
    assert "lacks Agent Mail's tables" in receipt.summary
    assert not stopped.backup.exists()


def test_a_mailbox_that_is_partly_behind_a_link_is_refused_by_name(stopped, tmp_path):
    [project] = (stopped.root / "projects").iterdir()
    for part in (project, project / "messages", stopped.root / ".git", stopped.database):
        part.symlink_to(moved := part.rename(tmp_path / "elsewhere"))
        for receipt in (
            stopped.admin.preview("backup", to=stopped.backup),
            stopped.admin.preview("reset", destroy=stopped.root),
        ):
            assert str(part) in ends(receipt, "refused", "linked_mailbox").summary
        part.unlink()
        moved.rename(part)
    (project / "latest").symlink_to("messages")
    ends(stopped.admin.preview("backup", to=stopped.backup))
