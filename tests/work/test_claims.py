"""A claim follows the work: it stops what would harm a working agent, and nothing else."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.admin.test_grants import on_terminal
from tests.hooks.sessions import QUIETLY, Session, set_up
from tests.support import proxy as faults
from tests.support.running import eventually
from tests.support.servers import git, make_repo
from tests.support.team import Team, ends, hold
from tests.work.support import BLUES, FILES, A, claims, let_pass, script, script_writing


def test_a_task_that_meets_nobody_adds_nothing_to_the_context_or_the_server(team, blue):
    assert blue.prompt() == ""
    assert blue.write("a.py", BLUES) == blue.write("new/c.py", "c") == QUIETLY
    assert blue.do(script_writing("a.py", "again")) == blue.do("git stash -uq") == QUIETLY
    assert blue.do("git stash pop -q") == blue.do("git checkout -- a.py") == QUIETLY
    assert blue.do("git add -A && git commit -qm Work") == QUIETLY
    assert blue.fire("Stop") == {}
    assert team.rows("file_reservations") == claims(team) == []


def test_a_claim_stops_an_edit_and_the_advice_works_and_leaves_nothing(team, blue, red, start):
    git(team.repo, "worktree", "add", "-q", team.folder / "other")
    start("PinkHill", folder=team.folder / "other").write("a.py", "elsewhere")
    blue.write("a.py", BLUES)
    denial = red.write("a.py", "red").denial
    assert 'BlueLake is working on "a.py"' in denial
    assert "`wait_free`" in denial
    assert "BlueLake is working" in red.do("echo red >> a.py").denial
    with ThreadPoolExecutor() as pool:
        waited = pool.submit(red.ama, re.search(r"`ama (wait [^`]*)`", denial)[1])
        blue.stop()
        ends(waited.result())
    assert "also has BlueLake's uncommitted changes" in red.write("a.py", f"{BLUES}# red\n").told
    assert '"a.py" changed by RedStone. Your lines are still there' in blue.prompt()
    assert claims(team) == [("RedStone", "a.py")]
    assert team.rows("file_reservations") == []


ENDINGS = {
    "commits": lambda team, blue: blue.do("git commit -qam Work"),
    "is committed by a person": lambda team, blue: git(team.repo, "commit", "-qam", "Work"),
    "undoes its edit": lambda team, blue: blue.write("a.py", A),
    "ends its turn": lambda team, blue: blue.stop(),
    "is killed": lambda team, blue: blue.__exit__(),
    "is silent for five minutes": lambda team, blue: let_pass(team, 301),
    "gets a new session": lambda team, blue: blue.fire("SessionStart", session_id="next"),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_claim_ends_when_its_agent(team, blue, red, ending):
    blue.write("a.py", BLUES)
    let_pass(team, 280)
    assert claims(team) == [("BlueLake", "a.py")]
    ENDINGS[ending](team, blue)
    assert red.edit("a.py") is None


def test_an_agent_that_works_again_has_its_claims_again(team, blue):
    blue.write("a.py", BLUES)
    blue.stop()
    assert claims(team) == []
    blue.prompt()
    assert claims(team) == [("BlueLake", "a.py")]


def test_an_edit_that_the_person_declined_holds_its_file_for_ten_seconds(team, blue, red):
    assert blue.edit("a.py") is None
    assert "BlueLake is working" in red.edit("a.py")
    let_pass(team, 10)
    (team.repo / "a.py").write_text("The person's own")
    blue.prompt()
    assert claims(team) == []


def test_a_denied_command_holds_none_of_its_files(team, blue, red):
    blue.write("a.py", BLUES)
    assert red.do("touch a.py b.py").denial
    assert blue.write("b.py", "blue") == QUIETLY


def test_of_agents_that_want_one_file_at_once_exactly_one_gets_it(team, start):
    agents = [start(name) for name in ("BlueLake", "RedStone", "GreenCastle", "PinkRiver")]
    with ThreadPoolExecutor() as pool:
        used = list(pool.map(lambda agent: agent.write("a.py", agent.id), agents))
    assert [agent.id for agent, use in zip(agents, used, strict=True) if not use.denial] == [
        (team.repo / "a.py").read_text()
    ]


def test_a_command_claims_only_what_it_really_changed(team, blue):
    assert blue.do("sed -i 's/return 1/return 2/' *.py *.md") == QUIETLY
    assert claims(team) == [("BlueLake", "a.py")]


def test_what_a_script_or_another_mcp_server_writes_or_deletes_is_claimed(team, blue, red):
    blue.do(script("pathlib.Path('é [1].py').write_text('x'); os.remove('b.py')"))
    _, end = blue.start("mcp__files__write", {"path": "anything"})
    (team.repo / "a.py").write_text(BLUES)
    end()
    assert len(claims(team)) == 3
    for name in ("a.py", "b.py", "é [1].py"):
        assert "BlueLake is working" in red.edit(name)


def test_a_persons_changes_are_not_claimed_by_the_next_command(team, blue):
    (team.repo / "a.py").write_text("The person's own")
    (team.repo / "notes.txt").write_text("The person's own")
    (team.repo / "b.py").unlink()
    blue.prompt()
    blue.do("touch run.log")
    blue.do(script_writing("c.py", "c"))
    assert claims(team) == [("BlueLake", "c.py")]


def test_ignored_files_are_neither_held_nor_saved(team, blue, red):
    assert blue.before_shell("make > run.log") == red.before_shell("make > run.log") == {}
    assert blue.write("secret.log", "password") == red.write("secret.log", "other") == QUIETLY
    assert not team.client().saved_list().saved


def test_another_checkout_is_not_stopped_by_a_claim(team, blue, start):
    git(team.repo, "worktree", "add", "-q", team.folder / "other")
    red = start("RedStone", folder=team.folder / "other")
    blue.write("CHANGELOG.md", "# Changes\n- blue\n")
    assert not red.write("CHANGELOG.md", "# Changes\n- red\n").denial
    assert not red.do("git commit -qam Red").denial
    assert "BlueLake is working" in red.write(team.repo / "CHANGELOG.md", "red").denial


def test_a_formatter_takes_over_no_file(team, blue, red, start):
    green = start("GreenCastle")
    blue.write("a.py", BLUES)
    green.write("b.py", "b = 'green'\n")
    green.stop()
    formatted = red.do(script("for p in pathlib.Path().glob('*.py'):\n"
        " p.write_text(p.read_text().replace(\"'\", '\"').replace('    ', '\\t'))"))  # fmt: skip
    assert "BlueLake's uncommitted changes, which are still there" in formatted.told
    assert claims(team) == [("BlueLake", "a.py")]
    for author in (blue, green):
        told = author.prompt()
        assert "changed by RedStone" in told
        assert "restore" not in told
    assert claims(team) == [("BlueLake", "a.py"), ("GreenCastle", "b.py")]


def test_a_parent_and_its_sub_agent_do_not_stop_each_other_but_two_sub_agents_do(team, blue):
    blue.write("a.py", BLUES)
    assert "also has BlueLake's" in blue.write("a.py", f"{BLUES}# one\n", sub="one").told
    one = blue.name("one")
    assert f"{one} is working" in blue.write("a.py", "two", sub="two").denial
    assert f"changed by {one}" in blue.write("b.py", "b").told
    blue.write("c.py", "c", sub="one")
    blue.fire("SubagentStop", "one")
    assert claims(team) == [("BlueLake", name) for name in ("a.py", "b.py", "c.py")]
    assert not blue.write("c.py", "two", sub="two").denial
    assert not blue.do("git add -A && git commit -qm Work").denial


def test_a_sub_agent_that_was_stopped_claims_nothing_after_its_parents_turn(team, blue, red):
    blue.prompt()
    blue.start("Bash", {"command": "./generate"}, sub="one")
    (team.repo / "a.py").write_text(BLUES)
    blue.stop()
    assert "overwrote" in red.write("a.py", "red").told


def test_the_next_session_of_a_terminal_has_the_work_of_the_one_before(team, blue):
    blue.write("a.py", BLUES)
    blue.write("b.py", "b")
    blue.id = "after-new"
    blue.fire("SessionStart", source="startup")
    assert blue.write("a.py", "another start") == QUIETLY
    assert blue.do("git commit -qam Work") == QUIETLY


def test_what_git_checks_out_is_nobodys_work(team, blue):
    git(team.repo, "switch", "-qc", "side")
    for name in ("a.py", "b.py"):
        (team.repo / name).write_text("side\n")
    git(team.repo, "commit", "-qam", "Side")
    git(team.repo, "switch", "-q", "main")
    blue.write("a.py", "main\n")
    blue.do("git commit -qam Main")
    assert blue.do("git merge side", may_fail=True) == QUIETLY
    assert claims(team) == []
    assert blue.write("a.py", "both\n") == QUIETLY
    assert claims(team) == [("BlueLake", "a.py")]


def test_work_that_comes_back_from_a_stash_is_its_authors(team, blue, red):
    blue.write("a.py", BLUES)
    git(team.repo, "stash", "-q")
    assert claims(team) == []
    red.do(script("os.system('git stash pop -q')"))
    assert claims(team) == [("BlueLake", "a.py")]
    assert blue.prompt() == ""


@pytest.mark.parametrize("doubt", ["a long command", "two commands"])
def test_a_change_that_may_be_a_persons_is_saved_and_not_claimed(team, blue, red, doubt):
    _, end = blue.start("Bash", {"command": "make test"})
    if doubt == "a long command":
        let_pass(team, 11)
    else:
        red.start("Bash", {"command": "make lint"})
    (team.repo / "a.py").write_text(BLUES)
    end()
    assert claims(team) == []
    assert {copy.path for copy in team.client().saved_list().saved} == {"a.py"}


def test_a_flood_of_new_files_is_neither_saved_nor_claimed(team, blue):
    flood = "os.mkdir('v')\nfor n in range(201): open(f'v/{n}', 'w').write('x')\nopen('a.py', 'w')"
    assert "over 200 new files" in blue.do(script(flood)).told
    assert blue.do("true") == QUIETLY
    assert claims(team) == [("BlueLake", "a.py")]


def test_a_submodules_files_are_the_projects_unless_it_ignores_them(team, start):
    library = make_repo(team.folder / "lib", {"x.c": "", ".gitignore": "*.o\n"})
    git(team.repo, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library))
    inside = start("BlueLake", folder=team.repo / "lib")
    assert inside.do("echo x | tee x.c x.o") == inside.do(script_writing("y.c", "y")) == QUIETLY
    assert claims(team) == [("BlueLake", "lib/x.c"), ("BlueLake", "lib/y.c")]


def test_without_claims_work_is_still_saved_and_told(team, blue, red):
    set_up(team, claims=False)
    blue.write("a.py", BLUES)
    assert "You overwrote or removed BlueLake's" in red.write("a.py", "red").told


def test_an_agent_whose_claim_was_evicted_is_told_once_at_its_next_step(team, blue, red):
    blue.write("a.py", BLUES)
    blue.write("b.py", "b")
    ends(on_terminal(team, b"y\n", "evict", "--path", "a.py", "--note", "Red goes first")[0])
    assert claims(team) == [("BlueLake", "b.py")]
    assert 'ended your claim on "a.py", with the note "Red goes first"' in blue.news()
    assert not blue.news()
    assert not red.write("a.py", f"{BLUES}# red\n").denial
    ends(on_terminal(team, b"y\n", "evict", "--holder", "BlueLake")[0])
    assert claims(team) == [("RedStone", "a.py")]


def test_evicted_work_is_not_committed_unasked_by_the_next_author(team, blue, red):
    blue.write("a.py", BLUES)
    ends(on_terminal(team, b"y\n", "evict", "--path", "a.py", "--note", "Red goes first")[0])
    red.write("a.py", f"{BLUES}red = 1\n")
    assert 'work of BlueLake in "a.py"' in red.do("git commit -qam Red").denial


def test_a_denial_never_advises_waiting_for_an_agent_that_has_ended(team, blue, red):
    held = ends(blue.ama("reserve a.py --ttl 10m --exclusive --reason bd-1")).reservations[0]
    assert "wait free" in red.write("a.py", "red").denial
    blue.__exit__()
    denial = red.write("a.py", "red").denial
    assert f"ama-admin evict --holder BlueLake --id {held.id}`" in denial
    assert "wait" not in denial


def test_a_script_is_told_once_that_it_changed_a_reserved_file(team, blue):
    hold(team.green, "*.py")
    told = blue.do(script("for n in ('a.py', 'CHANGELOG.md'): open(n, 'a').write('x')")).told
    assert 'GreenCastle holds "a.py"' in told
    assert "CHANGELOG" not in told
    assert blue.do(script_writing("a.py", "again")) == QUIETLY


def test_claims_are_shown_to_another_host_without_a_hook_waiting(shared_servers, tmp_path):
    server, may_go_on = shared_servers("upstream"), threading.Event()
    with faults.FaultProxy(server.url) as proxy:
        team = Team(server, tmp_path, url=proxy.url, files=FILES)
        set_up(team)
        team.plain("register_agent", program="plain", model="none")
        proxy.inject("file_reservation_paths", faults.before(may_go_on.wait))
        with Session(team, "s1", AGENT_NAME="BlueLake") as blue:
            assert blue.write("a.py", BLUES) == QUIETLY
            eventually(lambda: any("file_reservation_paths" in call for call in proxy.calls))
            assert blue.write("a.py", f"{BLUES}\n") == QUIETLY
            assert team.live() == []
            may_go_on.set()
            eventually(lambda: team.live() == [("BlueLake", "a.py")])
            blue.stop()
            eventually(lambda: team.live() == [])


def test_an_edit_of_spaces_alone_is_work(team, blue, red):
    blue.write("a.py", BLUES)
    blue.stop()
    red.write("a.py", BLUES.replace("    ", "  "))
    assert claims(team) == [("RedStone", "a.py")]


def test_a_commit_that_is_taken_back_is_its_authors_work_again(team, blue):
    blue.write("a.py", BLUES)
    blue.write("c.py", "c")
    blue.do("git add -A && git commit -qm Work")
    blue.do("git reset -q --soft HEAD~1")
    assert claims(team) == [("BlueLake", "a.py"), ("BlueLake", "c.py")]


def test_a_command_that_sets_a_persons_changes_aside_does_not_claim_them(team, blue):
    (team.repo / "b.py").write_text("The person's own")
    blue.prompt()
    assert blue.do(script("os.system('git stash -q; git stash pop -q')")) == QUIETLY
    assert claims(team) == []
