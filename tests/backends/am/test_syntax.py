"""Syntax is read from the binary, kept for as long as it is the same one, and never assumed."""

from agent_mail_adapter.backends.am.syntax import parse_help
from tests.support.team import ends, hold, say

CLAP = """\
Reserve files

\x1b[1mUsage:\x1b[0m am file_reservations reserve [OPTIONS] <PROJECT> [PATHS]...

Commands:
  list-all  Lists them, which
            wraps

Arguments:
  <PROJECT>   Slug
  [PATHS]...  Patterns

\x1b[1mOptions:\x1b[0m
  -t, --ttl <TTL>  Seconds; see --extend
      --shared
          --exclusive is the default
  -h, --help       Print help
"""


def test_help_is_read_without_taking_prose_for_syntax():
    assert parse_help(CLAP.replace("\n", "\r\n")) == (
        ["list-all"],
        {"--ttl": True, "--shared": False, "--help": False},
        {"PROJECT": True, "PATHS": False},
    )


def test_syntax_is_kept_until_the_binary_changes(team):
    ends(hold(team.blue, "a.py"))
    before = len(team.am.calls())
    ends(hold(team.blue, "b.py"))
    assert not [run for run in team.am.calls()[before:] if "--help" in run["arguments"]]

    team.am.install("capabilities")
    before = len(team.am.calls())
    ends(hold(team.blue, "c.py"))
    asked = [run["arguments"] for run in team.am.calls()[before:] if "--help" in run["arguments"]]
    assert asked == [["--help"], ["capabilities", "--help"]]
    assert len(team.am.runs("reservations reserve")) == 1
    assert [path for _, path in team.live()] == ["a.py", "b.py", "c.py"]


def test_a_binary_that_changes_behind_a_wrapper_is_read_again(team):
    ends(team.client().reservations())
    team.am.configure(dialect="capabilities")
    ends(team.client().reservations(), "refused", "unsupported")
    ends(team.client().reservations())


def test_what_am_lacks_is_refused_by_name_and_never_tried(am_team):
    team = am_team(without=["mail search", "mail send --cc", "file_reservations release --ids"])
    [lease] = ends(hold(team.blue, "a.py")).reservations
    for name, receipt in {
        "`mail search`": team.blue.search("x"),
        "--cc": say(team.blue, "BlueLake", cc=[team.green.agent]),
        "--ids": team.blue.release([lease.id]),
        "force-release": team.green.force_release(lease.id, holder="BlueLake", note="n"),
    }.items():
        assert name in ends(receipt, "refused", "unsupported").summary
        assert not receipt.unresolved
    assert not team.am.calls("mail search") + team.am.runs("mail send")
    assert (team.live(), team.messages()) == ([("BlueLake", "a.py")], [])
