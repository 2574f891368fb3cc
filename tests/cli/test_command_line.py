"""Parsing, output and bad input."""

import io
import shlex
import subprocess

import pytest

from agent_mail_adapter.cli.main import dispatch
from agent_mail_adapter.cli.table import COMMANDS
from agent_mail_adapter.console.render import rendered
from agent_mail_adapter.console.widgets import console
from tests.support.team import AMA, ends, hold, parsed_receipt, say

pytestmark = [pytest.mark.other_servers, pytest.mark.with_resident]


@pytest.fixture
def run(capfd, monkeypatch, tmp_path):
    monkeypatch.setenv("AMA_PROJECT", str(tmp_path))
    monkeypatch.setenv("AGENT_NAME", "BlueLake")

    def in_this_process(line):
        status = dispatch(shlex.split(line))
        receipt = parsed_receipt(capfd.readouterr().out)
        assert status == receipt.outcome.exit_status
        return receipt

    return in_this_process


@pytest.mark.parametrize("name", COMMANDS)
def test_help_shows_an_example(name, capsys):
    with pytest.raises(SystemExit) as ended:
        dispatch([*name.split(), "--help"])
    assert ended.value.code == 0
    assert f"ama {name}" in capsys.readouterr().out.partition("example:")[2]


@pytest.mark.parametrize(
    ("line", "field"),
    [
        ("", "command"),
        ("frobnicate", "command"),
        ("reserve a --exclusive --reason r", "ttl_seconds"),
        ("reserve a --ttl 1h --reason r", "exclusive"),
        ("reserve a --ttl 1h --shared", "reason"),
        ("reserve --ttl 1h --shared --reason r", "paths"),
        ("reserve a --ttl 1h --shared --exclusive --reason r", "arguments"),
        ("reserve a --ttl soon --shared --reason r", "ttl_seconds"),
        ("reserve a --ttl 1h --shared --reason " + "r" * 513, "reason"),
        ("reserve {a,b}{a,b}{a,b}{a,b}{a,b}{a,b}{a,b}{a,b} --ttl 1h --shared --reason r", "paths"),
        ("release --id one", "ids.0"),
        ("release", "ids"),
        ("check", "request"),
        ("inbox --timeout 0", "timeout_seconds"),
        ("inbox --timeout nan", "timeout_seconds"),
        ("inbox --project relative", "project"),
        ("inbox --project /no/such/folder", "project"),
        ("inbox --agent 'Blue Lake'", "agent"),
        ("inbox --agent Blue\udcff", "agent"),
        ("inbox --thr x", "arguments"),
        ("gate --thread one --thread two", "arguments"),
        ("bind --storage-root /r --token secret --key=secret", "arguments"),
        ("send --thread t --to A --subject s --body my secret words", "arguments"),
        ("check file:///a.py", "paths"),
        ("check ~/outside.py", "paths"),
        ("gate --thread t --expect 3", "expect.0"),
        ("send --thread t --to A --subject s --body-file /no/such/file", "body"),
        ("send --thread t --to A --cc a --subject s --body b", "request"),
        ("send --thread t --to A --subject s --body \udcff", "body"),
        ("bind --storage-root /r --url http://user:secret@127.0.0.1/mcp/", "url"),
        ("bind --storage-root /r --url 127.0.0.1:8765", "url"),
        ("bind --storage-root /r --url http://127.0.0.1:9/ --token-env secret-1", "token_env"),
        ("coordinate --file /dev/null", "file"),
    ],
)
def test_bad_input_is_invalid_and_names_the_field(run, line, field):
    receipt = ends(run(line), "invalid")
    assert [error.field for error in receipt.errors] == [field]
    assert "secret" not in receipt.to_json()


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("status --wacth", "there is no option --wacth (did you mean --watch?)"),
        ("status -w", "there is no option -w (did you mean --watch?)"),
        ("inbox --thr x", "(did you mean --thread?)"),
        ("saved restore 3", "as in `ama saved restore --id "),
        ("reserve a --ttl", "--ttl needs a value"),
        ("reserve a --exclusive=secret", "--exclusive takes no value;"),
        ("reserve a --exclusive --shared", "--shared excludes --exclusive"),
        ("reserve a --ttl 10 --shared --reason r", "--ttl: must be at least 1m"),
        ("reserve a --ttl 3d --shared --reason r", "--ttl: must be at most 24h"),
        ("reserve a --ttl 1h --shared --reason ''", "--reason: must not be empty"),
        ("saved restore --id x", "--id: must be a whole number"),
        ("check a --require mine", "--require: must be 'held' or 'unclaimed'"),
    ],
)
def test_a_mistake_is_named_in_the_users_words(run, line, advice):
    assert advice in ends(run(line), "invalid").summary


def test_nothing_is_guessed_from_the_working_directory(run, monkeypatch):
    monkeypatch.delenv("AMA_PROJECT")
    monkeypatch.delenv("AGENT_NAME")
    assert [error.field for error in run("inbox").errors] == ["project", "agent"]


def test_files_past_the_limits_are_refused(run, tmp_path):
    file = tmp_path / "big"
    for content, cause in (("é" * 600_000, "1 MiB"), ("x" * (5 << 20), "4 MiB")):
        file.write_text(content, encoding="utf-8")
        receipt = run(f"send --thread t --to A --subject s --body-file {file}")
        assert cause in ends(receipt, "invalid").summary


def test_options_repeat_mix_and_take_dashes(one_team, run, monkeypatch):
    monkeypatch.setenv("AMA_PROJECT", one_team.key)
    one, two = ends(
        run(f"reserve a --agent {one_team.blue.agent} b --ttl 14M60s --shared --reason -r")
    ).reservations
    assert (one.exclusive, one.reason, round(one.ttl_seconds, -1)) == (False, "-r", 900)
    assert len(ends(run(f"release --id {one.id} --id {two.id}")).released) == 2

    body = one_team.folder / "body.md"
    body.write_bytes("\ufeffcafé\r\nnext\r\n".encode())
    line = f"send --thread t --to {one_team.green.agent} --subject --rush --body-file {body}"
    message = ends(run(line)).message
    assert (message.subject, message.body) == ("--rush", "café\nnext\n")


def test_a_terminal_gets_tables_and_others_text_stays_text(one_team):
    hostile = "[bold]x[/bold] \x1b]0;title\x07\x9b2J"
    ends(hold(one_team.blue, "app/[id].tsx", reason="[red]why"))
    ends(say(one_team.blue, one_team.green.agent, body=hostile))
    screen = io.StringIO()
    for receipt in (hold(one_team.green, "app/**"), one_team.green.inbox(thread="bd-1")):
        console(screen).print(rendered(receipt))
    shown = screen.getvalue()
    assert all(
        text in shown for text in ("Conflicts", "app/[id].tsx", "[red]why", "[bold]x[/bold]")
    )
    assert not {"\x1b", "\x07", "\x9b"} & set(shown)

    piped = subprocess.run([*AMA, "thread", "bd-1", "--project", one_team.key], capture_output=True)
    assert "\x9b" not in piped.stdout.decode()
    assert parsed_receipt(piped.stdout.decode()).messages[0].body == hostile


def test_a_token_given_in_place_of_its_variable_is_not_journaled(run, tmp_path):
    line = "bind --storage-root /r --url http://127.0.0.1:9/ --token-env fa3b9c0d1e2f"
    ends(run(line), "refused", "no_token")
    assert b"fa3b9c0d1e2f" not in (tmp_path / "state" / "journal.sqlite3").read_bytes()


@pytest.mark.parametrize(
    ("redirection", "status"), [("<&-", 64), (">&-", 64), ("2>&-", 64), (">/dev/full", 15)]
)
def test_closed_and_full_streams_give_no_traceback(redirection, status):
    line = f"{shlex.join(AMA)} send --body-file - </dev/null {redirection}"
    done = subprocess.run(["sh", "-c", line], capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (status, False)


def test_a_project_that_no_file_system_has_is_invalid(run, tmp_path):
    (tmp_path / "request.json").write_text('{"project": "/a\\u0000b"}')
    ends(run(f"coordinate --file {tmp_path}/request.json --project {tmp_path}"), "invalid")
