"""What comparing an edit with other worktrees costs, by their number and size."""

import shutil
import subprocess
from contextlib import nullcontext
from functools import partial
from itertools import count

from tests.benchmarks.resident import AFTER, paused_medians, run, set_up
from tests.benchmarks.scenes import Size, commit_files, header, ms, row, scene
from tests.hooks.firing import edit
from tests.support.resident import running
from tests.support.servers import git

_TEXT = "".join(f"line {number}\n" for number in range(100))
_FILES = ("nobody.txt", "one.txt", "all.txt")


def _add_worktree(team, number):
    """Its files are hard links, as twenty real checkouts would take minutes to make."""
    top = team.folder / f"tree{number}"
    git(team.repo, "worktree", "add", "-q", "--no-checkout", "-b", top.name, top)
    subprocess.run(["cp", "-al", *team.repo.glob("pkg*"), top], check=True)
    shutil.copy(team.repo / ".git/index", team.repo / f".git/worktrees/{top.name}/index")
    for name in _FILES:
        is_changed = name == "all.txt" or (name, number) == ("one.txt", 1)
        own = _TEXT.replace(f"line {3 * number}\n", "changed\n")
        (top / name).write_text(own if is_changed else _TEXT)


def _actions(team, hook):
    numbers = count()

    def write(name):
        number = next(numbers)
        given = edit("claude", team.repo, name := name or f"new{number}.txt")
        run(team, hook, given)
        (team.repo / name).write_text(f"{_TEXT}version {number}\n")
        assert "could not" not in run(team, hook, given | AFTER)

    return {name: partial(write, name) for name in (*_FILES, "")} | {
        "conflicts": partial(run, team, [hook[0], "conflicts"])
    }


def merges():
    header(
        "Both hooks of an edit, with the resident, in times of the same with one checkout",
        *("files", "worktrees", "no other changed the file", "one did", "all did", "a new file"),
        "`ama conflicts`",
    )
    for files in (5_000, 50_000):
        with scene("upstream", Size()) as team, running(team.home):
            for name in _FILES:
                (team.repo / name).write_text(_TEXT)
            git(team.repo, "config", "core.trustctime", "false")  # A new link changes that.
            commit_files(team.repo, files)
            actions, alone = _actions(team, set_up(team)), None
            for made, worktrees in ((1, 1), (1, 2), (2, 20)):
                for number in range(made, worktrees):
                    _add_worktree(team, number)
                t = paused_medians({n: partial(nullcontext, a) for n, a in actions.items()}, 5)
                alone = alone or t["nobody.txt"]
                edits = (f"{t[name] / alone:.2f} ({ms(t[name])})" for name in (*_FILES, ""))
                row(files, worktrees, *edits, ms(t["conflicts"]))
