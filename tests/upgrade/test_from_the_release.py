"""What the released code stored and installed still works once today's code has taken its place."""

from contextlib import ExitStack

import pytest

from tests.admin.support import KEY_VARIABLE, dump, files
from tests.audit.report.support import data_in
from tests.hooks.guard.support import passes, stopped
from tests.support.faults import LISTING, RENEW, SEND, expiry, postpone
from tests.support.proxy import FaultProxy, drop_reply, drop_request
from tests.support.servers import RealServer, git
from tests.support.team import CHECKOUT, Team, ends
from tests.upgrade.installation import FREE, HELD, PACKAGE, RELEASES, TERMS, Host, released_source

pytestmark = pytest.mark.slow


def mailbox(server):
    return dump(server.database), files(server.storage_root / "projects")


@pytest.mark.parametrize("release", RELEASES)
def test_all_that_the_release_made_works_after_a_reinstall(installation, tmp_path, release):
    released = released_source(tmp_path / "released", release)
    installation.install(released)
    with RealServer("upstream") as server, ExitStack() as proxying:
        team = Team(server, tmp_path, bind=False)
        host, root, backup = Host(team, installation), server.storage_root, tmp_path / "backup"
        origin = host.run(installation.python, "-c", f"import {PACKAGE} as p; print(p)", env={})
        assert str(installation.packages) in origin

        ends(host.ama("bind", "--storage-root", root, "--url", server.url))
        ends(host.admin("set-key", "--key-env", KEY_VARIABLE))
        for name in ("BlueLake", "GreenCastle"):
            ends(host.ama("register", "--program", "pytest", "--model", "none", agent=name))
        kept, spare = ends(host.ama("reserve", "src/**", "README.md", *TERMS)).reservations
        sent = ends(host.send("delivered")).message
        server.stop()
        ends(host.granted("backup", "--to", backup))
        backed_up = mailbox(server)
        server.start()
        git(tmp_path, "clone", "--quiet", "--bare", team.key, "origin.git")
        git(team.repo, "remote", "add", "origin", str(tmp_path / "origin.git"))
        git(team.repo, "fetch", "--quiet", "origin")
        ends(host.granted("guard-install", "--prepush"))
        hooks = [
            host.hook_command(installation.programs / "ama"),
            host.hook_command(installation.python, "-m", PACKAGE),
        ]
        # Only now, because a backup or restore is refused while the bound URL answers.
        proxy = proxying.enter_context(FaultProxy(server.url))
        ends(host.granted("rebind", "--storage-root", root, "--url", proxy.url))

        def lose_reply_and_listing(exchange):
            proxy.inject(LISTING, drop_request)
            drop_reply(exchange)

        land = postpone(proxy, SEND)
        [unknown] = ends(host.send("late"), "degraded").unresolved
        proxy.inject(RENEW, lose_reply_and_listing)
        ends(host.ama("renew", "--id", spare.id, "--extend", "7m"), "degraded")

        installation.install(CHECKOUT)

        status = ends(host.ama("status"))
        assert [write.id for write in status.unresolved] == [unknown.id]
        ends(host.ama("renew", "--id", spare.id, "--extend", "7m"), code="already_renewed")
        ends(host.ama("doctor"))
        assert_leases_are_held_and_kept(host, kept, spare)
        assert_nothing_is_sent_again(host, proxy, sent, land)
        assert_hooks_and_guard_decide(host, hooks)
        assert_the_journal_is_whole(host, kept, sent)

        proxying.close()
        server.stop()
        assert mailbox(server) != backed_up
        ends(host.granted("restore", "--from", backup, "--destroy", root))
        assert mailbox(server) == backed_up

        installation.install(released)
        ends(host.ama("status"), "refused", "newer_state")


def assert_leases_are_held_and_kept(host, kept, spare):
    team = host.team
    team.idle(team.client("BlueLake"), 45)  # Long enough for a listing to sweep its leases.
    [conflict] = ends(host.ama("reserve", HELD, *TERMS, agent="GreenCastle"), "conflict").conflicts
    assert conflict.reservation.id == kept.id
    ends(host.ama("check", HELD))
    before = expiry(team, kept.id)
    ends(host.ama("renew", "--id", kept.id, "--extend", "10m"))
    assert expiry(team, kept.id) > before
    ends(host.ama("release", "--id", spare.id))
    assert team.live() == [("BlueLake", "src/**")]


def assert_nothing_is_sent_again(host, proxy, sent, land):
    assert ends(host.send("delivered"), code="already_sent").message.id == sent.id
    ends(host.send("delivered", body="Other words."), "refused", "key_reused")
    ends(host.send("late"), "degraded", "write_unknown")
    land()
    late = ends(host.send("late"), code="already_sent").message
    assert [row["id"] for row in host.team.messages()] == [sent.id, late.id]
    assert proxy.calls.count(SEND) == 1  # The release's own, which landed late.


def assert_hooks_and_guard_decide(host, hooks):
    for command in hooks:
        assert "src/**" in host.denial(command, HELD)
        assert host.denial(command, FREE) is None
    passes(host.commit(FREE))
    passes(host.git("push", "origin", "main"))
    assert "BlueLake" in stopped(host.commit(HELD))
    git(host.team.repo, "commit", "--quiet", "--no-verify", "--message=Change", HELD)
    assert "BlueLake" in stopped(host.git("push", "origin", "main"))


def assert_the_journal_is_whole(host, kept, sent):
    ends(host.ama("audit", "verify"))
    page = host.team.folder / "report.html"
    ends(host.ama("audit", "report", "--output", page))
    data = data_in(page)
    assert kept.id in [lease["id"] for lease in data["reservations"]]
    assert sent.id in [message["id"] for message in data["messages"]]
