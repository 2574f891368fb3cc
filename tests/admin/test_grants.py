import getpass
import json
import os
import pty
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from agent_mail_adapter.admin import grants, terminal
from agent_mail_adapter.coding_clients import CLIENTS
from tests.admin.support import (
    AMA_ADMIN,
    KEY,
    KEY_IN_ROOT,
    KEY_VARIABLE,
    ama_admin,
    files,
    finished,
    start_admin,
)
from tests.hooks import sessions
from tests.support.servers import make_repo
from tests.support.team import AMA, ends, parsed_receipt

pytestmark = pytest.mark.slow

NO_KEY = {KEY_VARIABLE: ""}
TAKE_TERMINAL = (
    "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY); "
    "os.execv(sys.argv[1], sys.argv[1:])"
)


def on_terminal(team, answer, *arguments, env=NO_KEY, meanwhile=lambda: None, ahead=b""):
    """The receipt, and what the person saw before answering."""
    keyboard, terminal = pty.openpty()
    os.write(keyboard, ahead)
    process = subprocess.Popen(
        [sys.executable, "-c", TAKE_TERMINAL, *AMA_ADMIN, *map(str, arguments)],
        env=os.environ | team.environment() | env,
        stdin=terminal,
        stdout=subprocess.PIPE,
        encoding="utf-8",
        start_new_session=True,
    )
    os.close(terminal)
    with open(keyboard, "r+b", buffering=0) as screen:
        shown = b""
        with suppress(OSError):  # It ended without asking.
            while not shown.endswith(b"confirm: ") and (more := screen.read(4096)):
                shown += more
            meanwhile()
            screen.write(answer)
        return parsed_receipt(process.communicate(timeout=60)[0]), shown.decode()


def journal(team):
    export = subprocess.check_output([*AMA, "audit", "export"], env=os.environ | team.environment())
    return [json.loads(line) for line in export.splitlines()]


def test_a_missing_unknown_expired_or_mismatched_grant_changes_nothing(stopped, monkeypatch):
    admin, root = stopped.admin, stopped.root
    before = files(root)
    for token, code in (
        (None, "no_grant"),
        ("", "no_grant"),
        ("amag_0", "unknown_grant"),
        (admin.token("unbind"), "grant_mismatch"),
    ):
        ends(admin.reset(grant=token, destroy=root), "refused", code)
    token, now = admin.token("backup", to=stopped.backup), time.time()
    ends(admin.backup(grant=token, to=stopped.backup / "b"), "refused", "grant_mismatch")
    for shift in (601, -60):
        with monkeypatch.context() as patch:
            patch.setattr(grants.time, "time", lambda shift=shift: now + shift)
            ends(admin.backup(grant=token, to=stopped.backup), "refused", "grant_expired")
    assert files(root) == before
    assert not stopped.backup.parent.exists()
    ends(admin.backup(grant=f" {token}\r\n", to=f"{stopped.backup}/"))


@pytest.mark.parametrize(
    "operation", ["guard-install", "guard-uninstall", "repair", "rebind", "unbind"]
)
def test_the_grant_ranks_before_the_binding(operation, stopped, tmp_path):
    ends(stopped.admin.call(operation, project=tmp_path), "refused", "no_grant")


def test_a_grant_is_for_one_project_and_one_use(keyed, tmp_path):
    other = make_repo(tmp_path / "other")
    ends(keyed.client(project=other).bind(**keyed.binding))
    token = keyed.admin.token("guard-install")
    ends(keyed.admin.call("guard-install", grant=token, project=other), "refused", "grant_mismatch")
    assert not (other / ".git/hooks/pre-commit").exists()
    ends(keyed.admin.guard_install(grant=token))
    (keyed.repo / ".git/hooks/pre-commit").unlink()
    ends(keyed.admin.guard_install(grant=token), "refused", "grant_used")
    assert not (keyed.repo / ".git/hooks/pre-commit").exists()


def test_uses_of_one_grant_at_once_run_it_once_and_the_journal_says_who_granted(keyed):
    token = ends(ama_admin(keyed, "grant", "guard-install", "--by", "Night shift")).grant
    ends(ama_admin(keyed, "guard-install", token), "invalid")
    racers = [start_admin(keyed, "guard-install", env={"AMA_GRANT": token}) for _ in range(4)]
    codes = sorted(finished(racer).code or "ok" for racer in racers)
    assert codes == ["grant_used"] * 3 + ["ok"]
    assert json.dumps(journal(keyed)).count('"how": "with the operator key"') == 1
    [entry] = [entry for entry in journal(keyed) if '"touches"' in json.dumps(entry)]
    assert "Night shift" in json.dumps(entry)
    stored = b"".join(filter(None, files(keyed.home).values()))
    assert token.encode() not in stored
    assert KEY.encode() not in stored
    ends(keyed.client().call("audit verify"))


def test_a_grant_spent_while_another_use_was_planning_runs_once(keyed, monkeypatch):
    token, spend, inner = keyed.admin.token("guard-install"), grants._spend, []

    def overtaken(*arguments):
        monkeypatch.setattr(grants, "_spend", spend)
        inner.append(keyed.admin.guard_install(grant=token))
        spend(*arguments)

    monkeypatch.setattr(grants, "_spend", overtaken)
    ends(keyed.admin.guard_install(grant=token), "refused", "grant_used")
    ends(inner[0])


def test_without_a_terminal_only_the_right_key_grants(keyed):
    asking = ("grant", "unbind", "--by", "me")
    for env, code in ((NO_KEY, "not_authorized"), ({KEY_VARIABLE: "guess"}, "wrong_key")):
        receipt = ends(ama_admin(keyed, *asking, env=env, stdin="yes\n"), "refused", code)
        assert receipt.grant is None
        assert KEY_VARIABLE not in receipt.to_json()


def test_a_person_sees_what_will_be_touched_and_must_say_yes(stopped):
    asking = ("grant", "reset", "--destroy", stopped.root, "--by", "me")
    for answer, options in ((b"no\n", ()), (b"\x04", ()), (b"", ("--timeout", "1"))):
        receipt, _ = on_terminal(stopped, answer, *asking, *options)
        assert ends(receipt, "refused", "not_confirmed").grant is None
    receipt, shown = on_terminal(stopped, b" Yes\n", *asking)
    assert str(stopped.database) in shown
    assert stopped.database.exists()
    done = ama_admin(stopped, "reset", "--destroy", stopped.root, "--grant", ends(receipt).grant)
    assert "Granted by me at a terminal." in ends(done).observed
    assert not stopped.database.exists()


def test_a_person_runs_an_operation_in_one_step_and_the_answer_is_its_grant(keyed):
    hook = keyed.repo / ".git/hooks/pre-commit"
    ends(ama_admin(keyed, "guard-install", stdin="y\n"), "refused", "no_grant")
    ends(on_terminal(keyed, b"\n", "guard-install", ahead=b"y\n")[0], "refused", "not_confirmed")
    assert not hook.exists()
    receipt, shown = on_terminal(keyed, b"Y\n", "guard-install")
    assert f"Granted by {getpass.getuser()} at a terminal." in ends(receipt).observed
    assert str(hook) in shown
    assert hook.exists()
    [entry] = [json.dumps(each) for each in journal(keyed) if '"touches"' in json.dumps(each)]
    assert '"how": "at a terminal"' in entry


def test_the_limit_of_a_pause_is_named_as_a_time(keyed):
    assert "at most 24h" in ends(on_terminal(keyed, b"", "pause", "2d")[0], "invalid").summary


def test_a_person_reads_the_plan_once_and_can_stop_at_the_question(keyed):
    for key in (b"\x03", b"\x04"):
        ends(on_terminal(keyed, key, "pause", "10m")[0], "refused", "not_confirmed")
    keyboard, screen = pty.openpty()
    process = subprocess.Popen(
        [sys.executable, "-c", TAKE_TERMINAL, *AMA_ADMIN, "pause", "10m"],
        env=os.environ | keyed.environment(),
        stdin=screen,
        stdout=screen,
        start_new_session=True,
    )
    os.close(screen)
    shown = b""
    with process, open(keyboard, "r+b", buffering=0) as person, suppress(OSError):
        while more := person.read(4096):
            if (shown := shown + more).endswith(b"confirm: "):
                person.write(b"y\n")
    assert (process.returncode, shown.count(b"let every edit")) == (0, 1)


def test_what_destroys_data_takes_the_whole_word(stopped):
    resetting = ("reset", "--destroy", stopped.root)
    ends(on_terminal(stopped, b"y\n", *resetting)[0], "refused", "not_confirmed")
    assert stopped.database.exists()
    ends(on_terminal(stopped, b"yes\n", *resetting)[0])
    assert not stopped.database.exists()


def test_a_plan_that_changed_during_the_question_is_not_run(keyed):
    def install():
        ends(keyed.admin.do("guard-install"))

    receipt, shown = on_terminal(keyed, b"y\n", "guard-uninstall", meanwhile=install)
    assert "change nothing" in shown
    ends(receipt, "refused", "grant_mismatch")
    assert (keyed.repo / ".git/hooks/pre-commit").exists()


def test_an_agents_shell_is_not_asked_even_with_a_terminal(keyed):
    cases = [(("guard-install",), each.shell_variable, "no_grant") for each in CLIENTS.values()]
    cases.append((("grant", "unbind", "--by", "me"), "OPENCODE", "not_authorized"))
    for arguments, variable, code in cases:
        receipt, shown = on_terminal(keyed, b"yes\n", *arguments, env=NO_KEY | {variable: "1"})
        assert variable in ends(receipt, "refused", code).summary
        assert not shown


def test_an_agent_that_hides_its_variable_is_known_by_its_clients_process(keyed, monkeypatch):
    sessions.set_up(keyed)
    monkeypatch.setattr(sessions, "_CLIENT", f"{sessions._CLIENT}# claude")
    in_a_terminal = [sys.executable, "-c", "import pty, sys; pty.spawn(sys.argv[1:])"]
    hiding = ["env", "-u", "CLAUDE_CODE_SESSION_ID", *in_a_terminal, *AMA_ADMIN]
    with sessions.Session(keyed, "eager") as agent:
        agent.fire("SessionStart")
        for arguments, code in (
            (["pause", "10m", "--timeout", "20"], "no_grant"),
            (["setup", "--client", "claude", "--no-claim-on-edit", "--yes"], "needs_terminal"),
        ):
            receipt = parsed_receipt(agent.run([*hiding, *arguments, "--json"])[1].strip() + "\n")
            assert "runs under Claude Code" in ends(receipt, "refused", code).summary
        ends(on_terminal(keyed, b"y\n", "pause", "10m")[0])


def test_a_plan_is_wrapped_between_words_and_keeps_paths_and_commands_whole():
    path = "/srv/a-long-name/for-the-customer-portal/.git/hooks/pre-commit"
    assert terminal.wrapped(f"  - write {path}, and run `ama status --line` now.", 24) == (
        f"  - write\n    {path},\n    and run\n    `ama status --line`\n    now."
    )


def test_the_help_lists_grants_only_in_their_own_group():
    assert b"grant evict" not in subprocess.check_output([*AMA_ADMIN, "--help"])
    assert b"grant evict" in subprocess.check_output([*AMA_ADMIN, "grant", "--help"])


def test_a_key_is_replaced_only_at_a_terminal(keyed, monkeypatch):
    setting, env = ("set-key", "--key-env", "NEW_KEY"), {"NEW_KEY": "another"}
    ends(ama_admin(keyed, *setting), "invalid")
    ends(ama_admin(keyed, *setting, env=env), "refused", "needs_terminal")
    ends(on_terminal(keyed, b"yes\n", *setting, env=env)[0])
    ends(ama_admin(keyed, "grant", "unbind", "--by", "me"), "refused", "not_authorized")
    ends(ama_admin(keyed, "grant", "unbind", "--by", "me", env=env))


def test_set_up_ends_when_an_agent_registers_and_no_new_mailbox_reopens_it(stopped):
    setting = ("set-key", "--key-env", KEY_VARIABLE)
    keys = stopped.home / "operator-keys.json"
    (stopped.root / KEY_IN_ROOT).unlink()
    kept = keys.rename(stopped.home / "kept")
    ends(ama_admin(stopped, *setting), "refused", "needs_terminal")
    kept.rename(keys)
    ends(stopped.admin.do("backup", to=stopped.backup))
    ends(stopped.admin.do("restore", backup=stopped.backup, destroy=stopped.root))
    keys.unlink()
    ends(ama_admin(stopped, *setting), "refused", "needs_terminal")
