"""Commands and hooks with the resident and without it, and claims by many agents at once."""

import json
import os
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import count

from agent_mail_adapter.state import setups
from tests.benchmarks import jobs, load
from tests.benchmarks.installing import installed, program
from tests.benchmarks.interfaces import Interfaces, command_line
from tests.benchmarks.scenes import Size, commit_files, header, medians, ms, row, scene
from tests.hooks.firing import edit, event, reason_in
from tests.support.resident import running
from tests.support.servers import KINDS, git
from tests.support.team import AMA, ends, hold

_AGENTS, _FILES = 20, 10
AFTER = {"hook_event_name": "PostToolUse"}
_PAUSE = 0.3
"""An agent's calls are seconds apart, in which the resident gets its next worker ready."""


def run(team, line, given=None, agent=""):
    env = os.environ | team.environment(agent)
    done = subprocess.run(
        line, env=env, cwd=team.repo, input=json.dumps(given), capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
    return done.stdout


def _silent(team, line, given=None, agent=""):
    assert run(team, line, given, agent) == ""


def set_up(team):
    """The command that a client's hooks would run."""
    setups.store(str(team.home), [setups.Setup(team.key, ["claude"])])
    return [*AMA, "hook", "event", "--client", "claude"]


@contextmanager
def _after_a_pause(contender):
    with contender() as action:
        time.sleep(_PAUSE)
        yield action


def paused_medians(contenders, rounds):
    return medians({name: partial(_after_a_pause, c) for name, c in contenders.items()}, rounds)


def _reserve(kind, team):
    ways = Interfaces(team, None, None)
    t = paused_medians(ways.contenders(jobs.reserve, "cli", "mcporter"), 7)
    measured = f"{t['mcporter'] / t['cli']:.1f}x ({ms(t['cli'])} against {ms(t['mcporter'])})"
    row("`ama reserve`, empty project", kind, "7x as fast as `mcporter`", measured)


def _quiet_hooks(kind, team):
    hook = set_up(team)
    events = {
        "before an edit that passes": edit("claude", team.repo, "free.py"),
        "after a tool": event("claude", "Read", team.repo, file_path="free.py") | AFTER,
        "before a shell read": event("claude", "Bash", team.repo, command="ls -l"),
    }
    actions = {name: partial(_silent, team, hook, given) for name, given in events.items()}
    actions["pass"] = partial(_silent, team, [program("python"), "-c", "pass"])
    t = paused_medians({name: partial(nullcontext, each) for name, each in actions.items()}, 7)
    for name in events:
        measured = f"{t[name] / t['pass']:.1f} ({ms(t[name])} against {ms(t['pass'])})"
        row(f"a hook {name}", kind, "3.5 times `python -c pass`", measured)


def with_resident():
    header("With the resident", "case", "server", "target", "measured")
    for kind in KINDS:
        with scene(kind, Size()) as team, running(team.home):
            _reserve(kind, team)
            _quiet_hooks(kind, team)
        [(result, share)] = load.compare(kind, load.WITH_RESIDENT, 32, 1)
        measured = f"{share:.0%} ({result.rate:.1f} cycles a second; {result.failed} agents failed)"
        row("`ama` commands, 32 agents", kind, "70% of one plain client", measured)


@contextmanager
def _cold_reserve(team, ama):
    line = command_line(jobs.Job("reserve", jobs.TERMS))[1:]
    made = []
    yield lambda: made.extend(json.loads(run(team, [ama, *line], agent="BlueLake"))["made"])
    run(team, [ama, "release", "--id", *map(str, made)], agent="BlueLake")


def _cold_hook(team, ama):
    line = [ama, "hook", "--client", "claude", "--require", "unclaimed"]
    given = edit("claude", team.repo, "free.py")
    return nullcontext(partial(_silent, team, line, given, "BlueLake"))


def against(commit):
    """Each has a server of its own, or one's writes would cost the other its remembered listing."""
    header(f"Without the resident, against {commit}", "case", "server", "target", "measured")
    with installed(commit) as old, scene("upstream", Size()) as a, scene("upstream", Size()) as b:
        for name, job in (("`ama reserve`", _cold_reserve), ("a hook that passes", _cold_hook)):
            both = {"now": partial(job, a, *AMA), "then": partial(job, b, old / "ama")}
            t = medians(both, 15)
            measured = f"{t['now'] / t['then']:.2f} ({ms(t['now'])} against {ms(t['then'])})"
            row(name, "upstream", "at most 1", measured)


def _editing(team, hook, agent):
    """The seconds of both hooks, and the denial, of each edit of one agent."""
    results = []
    (team.repo / agent).mkdir()
    for number in range(_FILES):
        given = edit("claude", team.repo, f"{agent}/{number}.py") | {"session_id": agent}
        started = time.perf_counter()
        reason = reason_in("claude", run(team, hook, given))
        (team.repo / f"{agent}/{number}.py").write_text(f"{agent} {number}\n")
        run(team, hook, given | AFTER)
        results.append((time.perf_counter() - started, reason))
    return results


def _claims(kind, team):
    hook = set_up(team)
    ends(hold(team.blue, "warm-up.py"))
    alone = statistics.median(seconds for seconds, _ in _editing(team, hook, "alone"))
    with ThreadPoolExecutor(_AGENTS) as pool:
        each = pool.map(partial(_editing, team, hook), (f"agent{n}" for n in range(_AGENTS)))
        times, reasons = zip(*(result for results in each for result in results), strict=True)
    percentiles = statistics.quantiles(times, n=20, method="inclusive")
    claimed = len(team.blue.reservations().reservations) - _FILES - 1
    row(
        *(kind, sum(map(bool, reasons)), f"{claimed} of {len(times)}", ms(alone)),
        *(f"{ms(t)} ({t / alone:.1f})" for t in (percentiles[9], percentiles[18], max(times))),
    )
    for reason in dict.fromkeys(filter(None, reasons)):
        print(f"Denied: {reason}")


def claims():
    header(
        f"{_AGENTS} agents write {_FILES} files each, without a pause, with the resident",
        *("server", "denied or timed out", "claimed", "one agent alone"),
        *("median (times that)", "95th percentile", "longest"),
    )
    for kind in KINDS:
        with scene(kind, Size()) as team, running(team.home):
            _claims(kind, team)


def _watched_tools(team, hook):
    """Each action fires the hooks around one tool, and does what the tool would."""
    numbers = count()

    def use(given, *names):
        _silent(team, hook, given)
        for name in names:
            (team.repo / name).write_text(f"version {next(numbers)}\n")
        _silent(team, hook, given | AFTER)

    def shell(command):
        return event("claude", "Bash", team.repo, command=command)

    return {
        "an edit": partial(use, edit("claude", team.repo, "own.py"), "own.py"),
        "a command that reads": partial(use, shell("ls -l")),
        "a script that writes 20 files": partial(use, shell("make"), *map(str, range(20))),
        "`git commit -a`": partial(use, shell("git add -A && git commit -m Work")),
    }


def watching():
    header(
        "Both hooks of one tool, with the resident, in starts of Python",
        *("tool", "files", "measured", "`git status` alone"),
    )
    for files in (0, 5_000, 50_000):
        with scene("upstream", Size()) as team, running(team.home):
            commit_files(team.repo, files)
            tools = _watched_tools(team, set_up(team))
            actions = tools | {
                "pass": partial(_silent, team, [program("python"), "-c", "pass"]),
                "status": partial(git, team.repo, "status"),
            }
            t = paused_medians({name: partial(nullcontext, a) for name, a in actions.items()}, 7)
            for name in tools:
                row(name, files, f"{t[name] / t['pass']:.1f} ({ms(t[name])})", ms(t["status"]))
