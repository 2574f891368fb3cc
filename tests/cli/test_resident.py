"""The resident changes no answer, whatever becomes of it."""

import json
import os
import re
import select
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs
import psutil
import pytest

import agent_mail_adapter
from agent_mail_adapter.cli import resident_link
from agent_mail_adapter.cli.resident import begin, end, status
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.project import sessions
from agent_mail_adapter.reservations.idle_sweep import keep_all
from agent_mail_adapter.state import bindings
from agent_mail_adapter.state.home import state_home
from tests.cli.test_kills import LETTER, sending
from tests.hooks.firing import edit, reason_in
from tests.support import proxy as faults
from tests.support import resident
from tests.support.faults import until
from tests.support.servers import git
from tests.support.team import AMA, Team, ama, ends, hold, parsed_receipt

pytestmark = pytest.mark.slow

NO_NEW_PRIVILEGES = ["setpriv", "--no-new-privs"]


def is_served(*before, **env):
    """Whether the command's own process did without the adapter's code."""
    env = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"} | env
    done = subprocess.run([*before, *AMA, "agents"], env=env, capture_output=True, text=True)
    ends(parsed_receipt(done.stdout), "invalid")
    return "pydantic" not in done.stderr


def workers_of(pid):
    return psutil.Process(pid).children(recursive=True)


def kill(processes, number=signal.SIGKILL):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def served(shared_resident, tmp_path):
    home, pid = shared_resident
    resident.share(home, tmp_path / "state")
    return pid


def test_it_serves_only_callers_that_are_like_itself(served, tmp_path):
    assert is_served()
    assert not is_served(*NO_NEW_PRIVILEGES)
    assert not is_served(PYTHONHOME=sys.base_prefix)
    assert not is_served(AMA_HOME=str(tmp_path / "another"))


def test_a_write_is_not_repeated_when_its_worker_dies(served, faulty):
    team, proxy = faulty
    with sending(team, proxy) as process:
        kill(workers_of(served))
        ends(parsed_receipt(process.communicate()[0]), "degraded", "interrupted")
    assert process.returncode == 15
    ends(team.ama("BlueLake", *LETTER), "ok", "already_sent")
    assert len(team.messages()) == 1
    until(is_served)


@contextmanager
def hanging_hook(team, proxy, *line):
    ends(hold(team.green, "a.py"))
    proxy.calls.clear()
    proxy.inject("", faults.hang_before)
    command = [*AMA, "hook", "--client", "claude", "--require", "unclaimed", *line]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=os.environ | team.environment("BlueLake"), **pipes) as hook:
        hook.stdin.write(json.dumps(edit("claude", team.repo, "a.py")).encode())
        hook.stdin.close()
        until(lambda: proxy.calls)
        yield hook


def test_no_edit_slips_through_when_its_worker_dies(served, faulty):
    with hanging_hook(*faulty) as hook:
        kill(workers_of(served))
        assert "GreenCastle holds" in reason_in("claude", hook.stdout.read())


def test_no_edit_slips_through_when_its_worker_hangs(served, faulty):
    with hanging_hook(*faulty) as hook:
        kill(stopped := workers_of(served), signal.SIGSTOP)
        output = hook.stdout.read()
        assert select.select([hook.stderr], [], [], 20)[0]
        assert not hook.stderr.read()
    kill(stopped)
    assert "GreenCastle holds" in reason_in("claude", output)
    until(is_served)


@pytest.mark.parametrize("line", ["agents", "hook --client claude --require held"])
def test_a_stopped_resident_keeps_no_callers_pipe_open(tmp_path, line):
    with resident.running(tmp_path / "state") as pid:
        until(is_served)
        until(lambda: workers_of(pid))
        os.kill(pid, signal.SIGSTOP)
        kill(stopped := workers_of(pid), signal.SIGSTOP)
        try:
            done = subprocess.run(
                [*AMA, *line.split()], input=b"{}", capture_output=True, timeout=30
            )
        finally:
            kill(stopped, signal.SIGCONT)
    assert re.search(b"invalid|deny", done.stdout)


def test_it_keeps_only_the_variables_that_it_needs(one_team, monkeypatch):
    with bindings.editing(str(one_team.home), Deadline(5)) as stored:
        stored[:] = [each._replace(token_env="MAIL_TOKEN") for each in stored]
    for name in ("MAIL_TOKEN", "AMA_GRANT", "OPERATOR_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(name, "a-secret")
    with resident.running(one_team.home) as pid:
        kept = psutil.Process(pid).environ()
    assert [name for name in kept if kept[name] == "a-secret"] == ["MAIL_TOKEN"]


def test_it_starts_although_python_sets_a_variable_at_each_start(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os; os.environ['CA_BUNDLE'] = 'x'")
    module = "agent_mail_adapter.cli.resident_process"
    # It is not wanted, so it ends as soon as it has taken the lock.
    command = [sys.executable, "-m", module, tmp_path / "state", resident_link.IF_WANTED]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, timeout=20, check=True)
    assert (tmp_path / "state" / resident_link.LOCK).exists()


def test_a_slow_hook_is_not_taken_for_a_hung_one(served, faulty):
    with hanging_hook(*faulty, "--timeout", "2.5") as hook:
        assert "GreenCastle holds" not in reason_in("claude", hook.stdout.read())


@pytest.mark.parametrize(
    "line",
    [
        "--help",
        "--version",
        "reserve --help",
        "reserve --help >/dev/full",
        "agents >&-",
        "hook --client claude --require held 0>/dev/null",
        "hook --client claude --require held </dev/null >/dev/full",
    ],
)
def test_odd_lines_and_streams_end_alike_both_ways(served, tmp_path, line):
    def ending(home):
        command = ["sh", "-c", f'"$@" {line}', "sh", *AMA]
        env = os.environ | {"AMA_HOME": str(tmp_path / home)}
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert "Traceback" not in done.stderr
        return done.returncode, done.stdout, done.stderr

    assert ending("state") == ending("another")


def signal_set(pid, name):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return int(dict(line.split(":", 1) for line in lines)[name], 16)


def test_it_takes_no_signal_settings_from_its_starter_and_stops_though_suspended(tmp_path):
    home = str(tmp_path / "state")
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    handler = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        pid = begin(home, always=False).fields["owner"]["pid"]
    finally:
        signal.signal(signal.SIGCHLD, handler)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    try:
        until(lambda: not signal_set(pid, "SigBlk"))  # It blocks one for the length of a fork.
        assert not signal_set(pid, "SigIgn") >> signal.SIGCHLD - 1 & 1
        other = ama("resident", "status", env={"PYTHONHOME": sys.base_prefix})
        assert "does not take" in ends(other, "unavailable", "no_resident").summary
        os.kill(pid, signal.SIGSTOP)
    finally:
        assert end(home).code is None
    until(lambda: has_ended(pid))
    assert status(home).code == "no_resident"


def test_a_comeback_that_was_under_way_does_not_undo_a_stop(tmp_path):
    home = str(tmp_path / "state")
    pid = resident_link.spawn(home, resident_link.IF_WANTED)
    try:
        until(lambda: has_ended(pid))
    finally:
        end(home)
        os.waitpid(pid, 0)


def test_it_makes_way_when_its_state_folder_is_made_anew(tmp_path):
    home = tmp_path / "state"
    with resident.running(home) as first:
        os.kill(first, signal.SIGSTOP)
        shutil.rmtree(home)
        with resident.running(home):
            os.kill(first, signal.SIGCONT)
            until(lambda: has_ended(first))
            assert is_served()


def test_it_comes_back_only_if_asked_to_and_ends_when_outdated(tmp_path, monkeypatch):
    home = tmp_path / ("long" * 30)
    source = Path(agent_mail_adapter.__file__).parent
    copy = shutil.copytree(source, tmp_path / "code" / source.name)
    monkeypatch.setenv("PYTHONPATH", str(copy.parent))
    monkeypatch.setenv("AMA_HOME", str(home))
    assert not is_served()
    ends(ama("resident", "status"), "unavailable", "no_resident")

    with resident.running(home, "--always") as first:
        assert is_served()
        os.utime(copy / "engine" / "run.py")
        assert not is_served()
        until(lambda: not (home / resident_link.SOCKET).exists())
        os.utime(home / resident_link.WANTED, (0, 0))
        until(is_served)
        second = ends(ama("resident", "status")).owner.pid
        assert second != first
        os.kill(second, signal.SIGKILL)  # As at a reboot, which leaves the socket.
        os.utime(home / resident_link.WANTED, (0, 0))
        until(lambda: has_ended(second))
        until(is_served)
        os.utime(copy / "engine" / "run.py")
        ends(ama("resident", "start"))  # While the outdated one ends.
        assert is_served()
    assert not is_served()
    assert not (home / resident_link.WANTED).exists()


def test_it_keeps_an_idle_holder_out_of_the_sweeps_of_other_clients(shared_servers, tmp_path):
    team = Team(shared_servers("upstream"), tmp_path, idle_limit="6s")
    ends(hold(team.blue, "new.py"))
    recent = "last_active_ts > datetime('now', '-1 minute')"
    with resident.running(team.home):
        team.idle(team.blue, 31)
        until(lambda: team.rows("agents", recent))
    team.sweep()
    assert team.live() == [("BlueLake", "new.py")]


def test_it_does_not_keep_an_agent_whose_client_has_ended(one_team):
    team = one_team
    for client in (team.blue, team.green):
        ends(hold(client, f"{client.agent}.py"))
    with sessions.local_context_at(team.key, str(team.home)) as local:
        sessions.noted(local, "claude:s", None, "m")
        sessions.end(local, sessions.change(local, "claude:s", name="GreenCastle"))
    team.idle(team.blue, 31)
    team.idle(team.green, 31)
    assert keep_all(str(team.home))[1]
    team.sweep()
    assert team.live() == [("BlueLake", "BlueLake.py")]


def test_a_round_outlasts_a_server_that_drops_it(faulty):
    team, proxy = faulty
    ends(hold(team.blue, "new.py"))
    proxy.calls.clear()
    proxy.inject("", faults.drop_request, times=None)
    assert keep_all(str(team.home))[1]
    assert proxy.calls


def test_the_usual_state_folder_is_the_platforms_own(monkeypatch):
    monkeypatch.delenv("AMA_HOME")
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    assert state_home() == platformdirs.user_state_dir("agent-mail-adapter", appauthor=False)


def test_the_git_guard_stops_a_commit_through_it(served, faulty):
    team, _ = faulty
    ends(hold(team.green, "src/a.py"))
    (team.repo / "src/a.py").write_text("changed")
    git(team.repo, "add", "src")
    env = os.environ | team.environment("BlueLake") | {"PYTHONPROFILEIMPORTTIME": "1"}
    command = [*AMA, "guard", "commit", "--hook"]
    done = subprocess.run(command, env=env, cwd=team.repo, capture_output=True, text=True)
    assert done.returncode == 10
    assert "GreenCastle" in done.stderr
    assert "pydantic" not in done.stderr


def test_a_cold_command_loads_no_plugin_of_pydantic(tmp_path, monkeypatch):
    package = tmp_path / "loud-1.dist-info"
    package.mkdir()
    (package / "entry_points.txt").write_text("[pydantic]\nloud = loud:plugin\n")
    (tmp_path / "loud.py").write_text("import os; os._exit(99)")
    monkeypatch.delenv("PYDANTIC_DISABLE_PLUGINS", raising=False)
    env = os.environ | {"PYTHONPATH": str(tmp_path), "AMA_HOME": str(tmp_path / "home")}

    def status(**more):
        return subprocess.run([*AMA, "agents"], env=env | more, capture_output=True).returncode

    assert (status(), status(PYDANTIC_DISABLE_PLUGINS="another")) == (64, 99)
