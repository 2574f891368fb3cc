"""A long journal."""

import os
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from functools import partial

from agent_mail_adapter.state import cache, database, journal
from tests.benchmarks.scenes import Size, header, medians, ms, row, scene
from tests.support.team import AMA, ends, hold, say


def peak_megabytes(line, env):
    """Measured from a small parent, because a child starts out with its parent's peak."""
    watcher = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=-3); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    peak = int(subprocess.check_output([sys.executable, "-c", watcher, *line], env=env))
    return peak / (1e6 if sys.platform == "darwin" else 1e3)


def long_journal():
    header("A journal of 100,000 entries", "what", "with none", "with 100,000", "ratio")
    with scene("upstream", Size()) as team:
        homes = {"none": team.other_host("BlueLake"), "long": team.other_host("BlueLake", "long")}
        receipt = ends(homes["long"].reservations()).model_dump(
            mode="json", by_alias=True, exclude_unset=True
        )
        with closing(database.connect(homes["long"].home)) as db, database.transaction(db):
            for _ in range(100_000):
                journal.append(db, "receipt", receipt=receipt)

        @contextmanager
        def calling(action, client):
            yield lambda: ends(action(client))

        def sending(client):
            return say(client, "GreenCastle", ack_required=True)

        for name, action in (("reservations", lambda c: c.reservations()), ("send", sending)):
            times = medians({k: partial(calling, action, c) for k, c in homes.items()}, 60)
            row(
                f"`{name}`",
                ms(times["none"]),
                ms(times["long"]),
                f"{times['long'] / times['none']:.2f}",
            )
        started = time.perf_counter()
        verify = [*AMA, "audit", "verify", "--project", team.key, "--timeout", "300"]
        peak = peak_megabytes(verify, {"AMA_HOME": homes["long"].home})
        row("`audit verify`", "", f"{peak:.0f} MB, {time.perf_counter() - started:.0f} s", "")


def many_cycles():
    header("Reserve and release, with no `status`", "cycles", "CPU of one", "new folder", "state")
    with scene("upstream", Size()) as team:

        def cpu_of_a_cycle(client, cycles):
            started = time.process_time()
            for _ in range(cycles):
                ends(client.release(ends(hold(client, "a.py")).made))
            return (time.process_time() - started) / cycles

        for done in range(0, 10_000, 2_000):
            cpu_of_a_cycle(team.blue, 1_900)
            used = cpu_of_a_cycle(team.blue, 100)
            new = cpu_of_a_cycle(team.other_host("BlueLake", f"new-{done}"), 100)
            with closing(database.connect(str(team.home))) as db:
                query = "SELECT sum(pgsize) FROM dbstat WHERE name != 'entries'"
                size = db.execute(query).fetchone()[0] + os.stat(team.home / cache.FILE).st_size
            row(f"{done + 2_000:,}", ms(used), ms(new), f"{size / 1000:.0f} KB")
