"""All hooks of one tool, started as set-up has a client start them, with the files written."""

import os
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from itertools import count
from pathlib import Path

from agent_mail_adapter.coding_clients import launcher
from tests.benchmarks.installing import program
from tests.benchmarks.resident import paused_medians, run
from tests.benchmarks.scenes import Size, commit_files, header, ms, row, scene
from tests.hooks.firing import edit, event, reason_in
from tests.support.resident import running
from tests.support.servers import KINDS, git
from tests.support.team import ends, hold

_AGENTS, _FILES = 20, 10
_AFTER = {"hook_event_name": "PostToolUse"}


class Client:
    """Claude Code's part: it fires the hooks that set-up wrote, and does what a tool would."""

    def __init__(self, team):
        self._team, self._numbers, home = team, count(), team.folder / "user"
        home.mkdir()
        where = ["--url", team.server.url, "--storage-root", str(team.server.storage_root)]
        options = ["--client", "claude", *where, "--no-resident", "--yes"]
        self._env = os.environ | team.environment("") | {"HOME": str(home)}
        self.run([program("ama-admin"), "setup", *options])
        script = launcher.name(str(team.home)).replace("~", str(home), 1)
        self._hook = [launcher.SHELL, script, "hook", "event", "--client", "claude"]
        ends(hold(team.blue, "held.py"))
        self.prompt()

    def run(self, line):
        """Run a command as the person would, with the home folder that has the hooks."""
        done = subprocess.run(
            line, cwd=self._team.repo, env=self._env, input="", capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr

    def prompt(self, session="one"):
        """Begin a turn, as every client does before its first tool."""
        given = {"hook_event_name": "UserPromptSubmit", "session_id": session, "prompt": "Work."}
        run(self._team, self._hook, given | {"cwd": str(self._team.repo)})

    def use(self, given, *written):
        """Return why the tool was denied, if it was."""
        number = next(self._numbers)
        given = given | {"tool_use_id": f"use-{number}"}
        if denial := reason_in("claude", run(self._team, self._hook, given)):
            return denial
        for name in written:
            Path(given["cwd"], name).write_text(f"version {number}\n")
        run(self._team, self._hook, given | _AFTER)
        return None

    def edit(self, name, session="one", folder=None):
        given = edit("claude", folder or self._team.repo, name) | {"session_id": session}
        return self.use(given, name)

    def shell(self, command, *written):
        given = event("claude", "Bash", self._team.repo, command=command) | {"session_id": "one"}
        return self.use(given, *written)


def _passes(tool, *arguments, **options):
    assert (denial := tool(*arguments, **options)) is None, denial


def _in_starts(team, actions):
    """Time each action, in starts of the Python that runs `ama`."""
    actions = actions | {"start": partial(run, team, [program("python"), "-c", "pass"])}
    t = paused_medians({name: partial(nullcontext, each) for name, each in actions.items()}, 9)
    return {name: f"{t[name] / t['start']:.1f} ({ms(t[name])})" for name in actions}


def edits():
    header("All hooks of one edit, in starts of Python", "server", "resident", "edit", "one start")
    for kind in KINDS:
        with scene(kind, Size()) as team:
            actions = {"edit": partial(_passes, Client(team).edit, "own.py")}
            row(kind, "no", *_in_starts(team, actions).values())
            with running(team.home):
                row(kind, "yes", *_in_starts(team, actions).values())


def tools():
    header(
        "All hooks of one tool, with the resident, in starts of Python",
        *("files", "an edit", "`ls`", "a script that writes 20 files", "`git commit -a`"),
        *("an edit in a repository that is not set up", "`git status`", "one start"),
    )
    for files in (0, 5_000, 50_000):
        with scene("upstream", Size()) as team:
            commit_files(team.repo, files)
            client, elsewhere = Client(team), team.folder / "elsewhere"
            git(team.folder, "init", "-q", elsewhere)
            actions = {
                "edit": partial(_passes, client.edit, "own.py"),
                "read": partial(_passes, client.shell, "ls -l"),
                "script": partial(_passes, client.shell, "make", *map(str, range(20))),
                "commit": partial(_passes, client.shell, "git add -A && git commit -m Work"),
                "elsewhere": partial(_passes, client.edit, "other.py", "two", elsewhere),
                "status": partial(git, team.repo, "status"),
            }
            with running(team.home):
                row(f"{files:,}", *_in_starts(team, actions).values())


def _editing(team, client, agent):
    """Give the seconds and the denial of each edit of one agent."""
    results = []
    (team.repo / agent).mkdir()
    client.prompt(agent)
    for number in range(_FILES):
        started = time.perf_counter()
        denial = client.edit(f"{agent}/{number}.py", agent)
        results.append((time.perf_counter() - started, denial))
    return results


def _crowd(kind, team, client):
    python = partial(nullcontext, partial(run, team, [program("python"), "-c", "pass"]))
    start = paused_medians({"start": python}, 9)["start"]
    with ThreadPoolExecutor(_AGENTS) as pool:
        each = pool.map(partial(_editing, team, client), (f"agent{n}" for n in range(_AGENTS)))
        times, denials = zip(*(result for results in each for result in results), strict=True)
    percentiles = statistics.quantiles(times, n=20, method="inclusive")
    claimed = sum(bool(each.claim) for each in team.blue.reservations().reservations)
    row(
        *(kind, sum(map(bool, denials)), f"{claimed} of {len(times)}"),
        *(f"{t / start:.0f} ({ms(t)})" for t in (percentiles[9], percentiles[18], max(times))),
    )
    for denial in dict.fromkeys(filter(None, denials)):
        print(f"Denied: {denial}")


def crowd():
    header(
        f"{_AGENTS} agents write {_FILES} files each, without a pause, in starts of Python",
        *("server", "denied or timed out", "claimed", "median", "95th percentile", "longest"),
    )
    for kind in KINDS:
        with scene(kind, Size()) as team:
            client = Client(team)
            with running(team.home):
                _crowd(kind, team, client)
