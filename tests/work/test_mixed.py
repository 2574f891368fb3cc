"""Agents, a person and failures at random, with the disk and git as the judge."""

import random
import re
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import pytest

from tests.hooks.sessions import Session, set_up
from tests.support import proxy as faults
from tests.support import resident
from tests.support.servers import git
from tests.support.team import Team, hold
from tests.work.support import IDENTITY, claims, content_of_copy, script_writing

pytestmark = pytest.mark.slow

STEPS = 110
TRACKED = ["a.txt", "b.txt", "d/c.txt"]
NAMES = [*TRACKED, "new.txt", "d/new.txt"]
GIT_COMMANDS = [
    "git reset -q --hard",
    "git stash -uq",
    "git stash pop -q || git reset -q --hard",
    "git clean -qfd",
    "git checkout -qf",
    "git add -A && git commit -qm Work",
    "git commit -qam Work",
]


class Agent:
    def __init__(self, session):
        self.session, self.folder, self.name = session, Path(session.folder), session.name()
        session.stop()
        self.is_at_work = False
        self.lines = {}
        """The last line that it wrote to each file, while it has not been told that it is gone."""

    def gone(self):
        history = git(self.folder, "log", "-p", "--format=")
        return [n for n, line in self.lines.items() if line not in text(self.folder / n) + history]


def text(file):
    return file.read_text() if file.exists() else ""


class Mix:
    def __init__(self, team, proxy, running, seed):
        self.team, self.proxy, self.running = team, proxy, running
        self.random, self.numbers = random.Random(seed), count()
        self.versions, self.events, self.is_down = set(), [], False
        git(team.repo, "worktree", "add", "-q", team.folder / "other")
        self.agents = [self.new(top) for top in (*[team.repo] * 3, team.folder / "other")]

    def new(self, folder):
        session = Session(self.team, f"s{next(self.numbers)}", folder=folder, **IDENTITY)
        return Agent(self.running.enter_context(session))

    def step(self):
        actions = [self.edit, self.script, self.git, self.idle, self.person, self.kill, self.outage]
        [action] = self.random.choices(actions, [9, 4, 4, 4, 1, 0.5, 3 if self.is_down else 0.5])
        action(self.random.choice(self.agents))
        if not self.is_down:
            found = [path for agent, path in claims(self.team) if agent != "GreenCastle"]
            assert len(found) == len(set(found)), "a file has two claims"

    def use(self, agent, tool):
        """Use a tool, and see that the agent hears of all its lines that have gone."""
        gone, used = agent.gone(), tool()
        agent.is_at_work = True
        if "could not be checked" in used.denial:
            assert self.is_down
            self.events.append("unchecked")
            return used
        for name in gone:
            assert re.search(rf'Your uncommitted changes to .*"{name}"', used.denial + used.told)
            self.events.append("told")
        for name in {*gone, *agent.gone()}:
            del agent.lines[name]
        return used

    def change(self, agent, how):
        name, line = self.random.choice(NAMES), f"line {next(self.numbers)};\n"
        content = self.random.choice([text(agent.folder / name)] * 2 + [""]) + line
        if not (used := self.use(agent, lambda: how(name, content))).denial:
            agent.lines[name] = line
            self.versions.add(content)
        return name, used.denial

    def edit(self, agent):
        name, denial = self.change(agent, agent.session.write)
        if not denial and agent.folder == self.team.repo:
            assert (agent.name, name) in claims(self.team)
        if "is working on" in denial:
            [holder] = (each for each in self.agents if f"- {each.name} is working" in denial)
            assert (holder.is_at_work, holder.folder) == (True, agent.folder)
            assert git(agent.folder, "status", "--porcelain", "-uall", "--", name)
            self.events.append("claimed")
        elif denial and not self.is_down:
            assert name == "b.txt"
            assert "GreenCastle holds" in denial

    def script(self, agent):
        assert not self.change(agent, lambda *write: agent.session.do(script_writing(*write)))[1]

    def git(self, agent):
        command = self.random.choice(GIT_COMMANDS)
        for _ in range(2):
            used = self.use(agent, lambda: agent.session.do(command, may_fail=True))
            if "stopped once" not in used.denial:
                return
            self.events.append("stopped once")
        raise AssertionError(f"{command} was stopped twice")

    def idle(self, agent):
        agent.session.stop()
        agent.is_at_work = False

    def person(self, agent):
        for command in self.random.choice([["reset -q --hard", "clean -qfd"], ["stash -uq"]]):
            git(agent.folder, *command.split())

    def kill(self, agent):
        if not self.is_down:  # A new agent needs its name.
            agent.session.__exit__()
            self.agents[self.agents.index(agent)] = self.new(agent.folder)

    def outage(self, _):
        self.is_down = not self.is_down
        self.proxy.clear()
        if self.is_down:
            self.proxy.inject("", faults.status(503), times=None)

    def missing(self):
        self.proxy.clear()
        saved = self.team.client().saved_list(limit=1000).saved
        return self.versions - {content_of_copy(self.team, each.id).decode() for each in saved}


@pytest.mark.parametrize("seed", range(2))
def test_no_work_is_lost_and_only_agents_at_work_stop_an_edit(
    shared_servers, shared_resident, tmp_path, seed
):
    server = shared_servers("upstream")
    with faults.FaultProxy(server.url) as proxy, ExitStack() as running:
        team = Team(server, tmp_path, url=proxy.url, files=dict.fromkeys(TRACKED, "start\n"))
        resident.share(shared_resident[0], team.home)
        set_up(team)
        mix = Mix(team, proxy, running, seed)
        for number in range(STEPS):
            if number == STEPS - 20:
                proxy.clear()
                mix.is_down = False
                hold(team.green, "b.txt")
            mix.step()
        assert mix.missing() == set()
    assert {"told", "claimed"} <= set(mix.events)
