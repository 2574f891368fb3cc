"""What it costs to find the work that a worktree lacks, without the server's share of a call."""

from contextlib import contextmanager

from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.polling import fresh_context
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.project.history import tenures
from agent_mail_adapter.reservations import handover
from tests.benchmarks.scenes import LARGE_FILES, Size, header, medians, row, scene
from tests.support.servers import git


def earlier_holders():
    header("Hand-over among 5,000 files", "case", "time", "files behind")
    with scene("upstream", Size(large=True)) as team:

        def context(agent, top):
            return fresh_context(Call("reserve", str(team.home)), str(top), agent, Deadline(120))

        def worktree(name):
            git(team.repo, "worktree", "add", "--quiet", "-b", name, team.folder / name)
            return team.folder / name

        def work(top, pattern, files):
            with context("GreenCastle", top) as there:
                handover.note(there, [pattern])
            for name in files:
                (top / name).write_text(top.name)
            git(top, "commit", "--quiet", "--all", "--message", top.name)

        def measure(case, path):
            found = []

            @contextmanager
            def reserving():
                with context("BlueLake", team.repo) as here:
                    here.me()
                    yield (
                        lambda: (
                            found.append(handover.find(here, [path])) or handover.note(here, [path])
                        )
                    )

            seconds = medians({case: reserving}, 5)[case]
            assert not found[-1].failures
            row(case, f"{seconds * 1000:,.1f} ms", f"{len(found[-1].work):,}")

        measure("one worktree", LARGE_FILES[0])
        tops = [worktree(f"task{number}") for number in range(6)]
        work(tops[0], LARGE_FILES[0], LARGE_FILES[:1])
        measure("no earlier holder of the path", LARGE_FILES[1])
        measure("one earlier holder of one file", LARGE_FILES[0])
        for number, top in enumerate(tops[1:], 1):
            work(top, "**", LARGE_FILES[number : number + 1])
        measure("one file, six earlier holders", LARGE_FILES[0])
        measure("`**`, six earlier holders", "**")
        work(tops[0], "**", LARGE_FILES)
        measure("the same, and one changed every file", "**")
        for number in range(tenures.MOST_TENURES):
            git(tops[0], "symbolic-ref", "HEAD", f"refs/heads/old{number}")
            with context("GreenCastle", tops[0]) as there:
                handover.note(there, LARGE_FILES[number * 25 : number * 25 + 24])
        measure("a full record, no earlier holder of the path", "new.py")
