"""`reserve`, `check`, `wait free`, the hook and the guard agree, and with the file system."""

import os
import random
import re
import shlex
import subprocess

import pytest

from agent_mail_adapter.cli.table import COMMANDS
from agent_mail_adapter.hooks import dispatch
from agent_mail_adapter.hooks import guard as guard
from agent_mail_adapter.models.outcome import Outcome
from tests.hooks.firing import edit
from tests.support.servers import git
from tests.support.team import AMA, Team, ends, hold

FILES = [
    *["AGENTS.md", "package.json", "web/package.json", "src/a.py", "src/b c.py", "src/café.py"],
    *["app/[slug]/page.tsx", "app/team/[user-id]/page.tsx", "app/(shop)/@cart/[[...id]]/$x.ts"],
]
LINKS = ["CLAUDE.md", "docs/rules.txt", "web/alias.py"]
FOLDER_LINKS = {"docs/code": "src", "routes": "app"}
# What each covers by name, written out so that the adapter's own overlap is not the judge.
WIDE = {
    "src/**": "src/.*",
    "docs": "docs/.*",
    "web/": "web/.*",
    "*.json": r".*\.json",
    "docs/**/*.py": r"docs/.*\.py",
    "app/[slug]/**": r"app/\[slug\]/.*",
    "routes/*/[user-id]/*.tsx": r"routes/team/.*",
}
OUTSIDE = ["../common-lib/x.py", "../common-lib/**", "/srv/other/src/a.py"]


@pytest.fixture
def fire(monkeypatch):
    """The hook's check in this process, without the cost of starting the command."""

    def reason(team, given, agent, require="unclaimed", client="claude"):
        monkeypatch.setattr(dispatch, "read_event", lambda *_: given)
        options = ["--client", client, "--require", require, "--project", team.key]
        facts = {}
        line = dispatch.Line([*options, "--agent", agent], None, b"", 0)
        dispatch.work_for(line, facts.update)(facts.update)
        return facts.get("denial")

    return reason


def make_links(repo, chance):
    """Returns the real file behind every name."""
    real = {name: name for name in FILES}
    links = dict(FOLDER_LINKS)
    for link in LINKS:
        links[link] = chance.choice(list(real))
        real[link] = real[links[link]]
    for link, folder in FOLDER_LINKS.items():
        real |= {link + name[len(folder) :]: name for name in FILES if name.startswith(folder)}
    for link, target in links.items():
        (repo / link).parent.mkdir(exist_ok=True)
        (repo / link).symlink_to(os.path.relpath(repo / target, (repo / link).parent))
    git(repo, "add", "--all")
    git(repo, "commit", "--quiet", "--message=Link")
    return real


def make_leases(team, chance, real):
    """Returns the real files that some exclusive lease covers."""
    held = set()
    for agent in (team.blue, team.green, team.green):
        pattern = chance.choice([*real, *WIDE, *WIDE])
        exclusive = chance.random() < 0.8
        if agent is team.blue:
            ends(hold(agent, pattern, exclusive=exclusive))
        else:
            # The server itself fails on the class `[user-id]`.
            typed = chance.choice(["", "./", f"{team.key}/", "../shop/"]) + pattern
            typed = typed.replace("[user-id]", r"\[user-id\]")
            team.plain_reserve(agent, typed, exclusive=exclusive)
        covered = WIDE.get(pattern, re.escape(pattern))
        held |= {real[name] for name in real if exclusive and re.fullmatch(covered, name)}
    team.plain_reserve(team.green, chance.choice(OUTSIDE))
    return held


@pytest.mark.parametrize("seed", range(3))
def test_every_command_gives_one_answer(shared_servers, tmp_path, fire, seed):
    chance = random.Random(seed)
    team = Team(shared_servers("upstream"), tmp_path, files=dict.fromkeys(FILES, ""))
    real = make_links(team.repo, chance)
    tops = [team.repo, team.folder / "tree"]
    git(team.repo, "worktree", "add", "--quiet", "--detach", tops[1])
    held, me = make_leases(team, chance, real), team.red.agent

    def is_clear(receipt):
        assert receipt.outcome in ("ok", "conflict"), receipt.to_json()
        return receipt.outcome == "ok"

    def reserve(client, path):
        receipt = hold(client, path, exclusive=False)
        if receipt.made:
            ends(client.release(receipt.made))
        return is_clear(receipt)

    def commit(top, name):
        (top / name).write_text("Changed.\n")
        git(top, "add", "--all")
        status = guard.main(COMMANDS["guard"], ["commit", "--project", str(top), "--agent", me])
        git(top, "reset", "--quiet", "--hard")
        assert status in (0, Outcome.CONFLICT.exit_status)
        return status == 0

    taken = [name for name in real if real[name] in held]
    free = [name for name in real if name not in taken]
    assert taken
    assert free
    for name in chance.sample(taken, min(4, len(taken))) + chance.sample(free, min(2, len(free))):
        top = chance.choice(tops)
        client = team.client(me, project=top)
        path = chance.choice([name, f"./{name}", f"{chance.choice(tops)}/{name}"])
        reason = fire(team, edit("claude", top, name), me)
        assert reason is None or "another agent's reservation" in reason
        answers = {
            "check": is_clear(client.check([path], require="unclaimed")),
            "wait": is_clear(client.wait_free([path], shared=True, for_=0.01)),
            "hook": reason is None,
            "guard": commit(top, name),
            "reserve": reserve(client, path),
        }
        assert answers == dict.fromkeys(answers, real[name] not in held), (name, team.live())


def test_the_winner_keeps_its_paths_in_every_command(one_team, fire):
    team = one_team
    [row] = ends(hold(team.blue, "src/**", ttl="1h")).reservations
    team.plain_reserve(team.green, "src/a.py")
    assert fire(team, edit("claude", team.repo, "src/a.py"), "BlueLake", "held") is None
    ends(team.blue.check(["src/a.py"]))
    ends(team.blue.wait_free(["src/a.py"], for_=0.01))
    again = ends(hold(team.blue, "src/a.py"), code="already_held")
    assert [lease.id for lease in again.reservations] == [row.id]
    ends(hold(team.blue, "src/a.py", ttl="2h"), "conflict")
    assert team.live() == [("BlueLake", "src/**"), ("GreenCastle", "src/a.py")]


def test_the_advice_of_a_denial_works_for_any_name(one_team, fire, monkeypatch):
    team = one_team
    ends(hold(team.green, "**/*.c"))
    monkeypatch.chdir(team.repo / "src")
    names = ["#a.md", "!a.md", ":a.md", "~/a.md", " a.md ", "a\\b.md", "a**b.md", "a\tb\u202e.md"]
    names += ["-a.md", "C:/a.md", "app/[user-id]/{a,b}.tsx", "NOTICE", "a.py"]
    for name in names:
        given = edit("claude", team.repo / "src", f"{team.repo}/{name}")
        advice = re.search("`ama reserve (.*)`", fire(team, given, team.blue.agent, "held"))[1]
        assert COMMANDS["reserve"].main(COMMANDS["reserve"], shlex.split(advice)) == 0, advice
        assert fire(team, given, "BlueLake", "held") is None, advice


def test_gemini_cannot_reach_a_held_file_by_another_name(one_team, fire):
    team = one_team
    ends(hold(team.green, "src/a.py"))
    for name in ("@src/a.py", "@/src/a.py", "src/%61.py", "@src%2Fa.py"):
        given = edit("gemini", team.repo, name)
        assert "GreenCastle holds" in fire(team, given, team.blue.agent, client="gemini")
        assert fire(team, given, "GreenCastle", "held", client="gemini") is None


def test_a_path_that_exists_only_in_the_callers_folder_is_refused(one_team, monkeypatch):
    team = one_team
    monkeypatch.chdir(team.repo / "src")
    for path in ("a.py", "./a.py", "auth/**", "auth/new.py", "a*.py", "{README.md,a.py}"):
        assert "write src/a" in ends(hold(team.blue, path), "invalid").summary
    ends(team.blue.check(["a.py"], require="unclaimed"), "invalid")
    ends(team.blue.wait_free(["a.py"], for_=0.01), "invalid")
    run = ["run", "--path", "a.py", "--ttl", "5m", "--shared", "--reason", "r"]
    receipt = team.folder / "receipt.json"
    command = [*AMA, *run, "--receipt", receipt, "--", "true"]
    done = subprocess.run(command, env=os.environ | team.environment("BlueLake"))
    assert done.returncode == Outcome.INVALID.exit_status
    assert "write src/a.py" in receipt.read_text()
    monkeypatch.chdir(team.folder)
    assert "write src/a.py" in ends(hold(team.blue, "shop/src/a.py"), "invalid").summary
    assert team.live() == []
    monkeypatch.chdir(team.repo / "src")
    ends(hold(team.blue, "src/a.py", ":/a.py", "new.py", "*.py"))


def test_a_name_that_is_no_class_never_fails_the_server_unnoticed(one_team):
    team = one_team
    ends(hold(team.blue, "app/[user-id]/page.tsx"))
    ends(hold(team.green, "src/a.py"))
    team.plain_reserve(team.green, "api/[user-id]/route.ts")
    ends(team.blue.check(["README.md"], require="unclaimed"))
    ends(team.blue.check(["api/[user-id]/route.ts"], require="unclaimed"), "conflict")
    failed = ends(hold(team.blue, "README.md"), "degraded", "pattern_fails_server")
    assert "GreenCastle" in failed.summary
