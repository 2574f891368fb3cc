"""The commands of the person who runs the team, beside few agents and beside many."""

import json
from contextlib import nullcontext
from functools import partial

from tests.benchmarks.hooks import Client
from tests.benchmarks.installing import program
from tests.benchmarks.resident import paused_medians, run
from tests.benchmarks.scenes import Size, commit_files, header, ms, row, scene
from tests.support.resident import running

_COMMANDS = ("--help", "status", "status --line", "conflicts", "saved list", "doctor")


def everyday():
    header(
        "The person's commands, with the resident",
        *("files", "agents at work", "changed files"),
        *(f"`{command}`" for command in (*_COMMANDS, "saved restore")),
    )
    for files, agents, edits in ((0, 2, 2), (50_000, 20, 10)):
        with scene("upstream", Size()) as team:
            commit_files(team.repo, files)
            client = Client(team)
            with running(team.home):
                for agent in range(agents):
                    for number in range(edits):
                        assert client.edit(f"file{agent}-{number}.py", f"agent{agent}") is None
                lines = [[program("ama"), *command.split()] for command in _COMMANDS]
                listed = json.loads(run(team, [program("ama"), "saved", "list"]))
                copy = ["--id", str(listed["saved"][0]["id"]), "--to", "restored.py"]
                lines.append([program("ama"), "saved", "restore", *copy])
                actions = (partial(nullcontext, partial(client.run, line)) for line in lines)
                times = paused_medians(dict(enumerate(actions)), 5)
                row(f"{files:,}", agents, agents * edits, *map(ms, times.values()))
