"""Commands with the resident and without it."""

import json
import os
import subprocess
import time
from contextlib import contextmanager, nullcontext
from functools import partial

from agent_mail_adapter.state import setups
from tests.benchmarks import jobs, load
from tests.benchmarks.installing import installed
from tests.benchmarks.interfaces import Interfaces, command_line
from tests.benchmarks.scenes import Size, header, medians, ms, row, scene
from tests.hooks.firing import edit
from tests.support.resident import running
from tests.support.servers import KINDS
from tests.support.team import AMA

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


def with_resident():
    header("With the resident", "case", "server", "target", "measured")
    for kind in KINDS:
        with scene(kind, Size()) as team, running(team.home):
            _reserve(kind, team)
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
