"""A real server, a repository and a ledger of a given size."""

import statistics
import tempfile
import time
from contextlib import contextmanager
from typing import NamedTuple

from tests.support.servers import RealServer, git
from tests.support.team import Team, ends, hold

LARGE_FILES = [f"pkg{n // 50}/module{n % 50}.py" for n in range(5000)]
MOST_ROUNDS = None


class Size(NamedTuple):
    large: bool = False
    reservations: int = 0
    messages: int = 0
    globs: bool = False
    """Each reservation matches ten files, not one. The server starts git for each of them."""

    def patterns(self):
        if self.globs:
            return [f"pkg{n}/module1?.py" for n in range(self.reservations)]
        return [LARGE_FILES[n * 5000 // self.reservations] for n in range(self.reservations)]

    def __str__(self):
        repository = "5,000 files" if self.large else "empty"
        return f"{repository}, {self.reservations:,} reservations, {self.messages:,} messages"


@contextmanager
def scene(kind, size):
    """BlueLake is measured, GreenCastle is its peer, and RedStone holds the reservations."""
    with RealServer(kind) as server, tempfile.TemporaryDirectory() as folder:
        team = Team(server, folder, files=dict.fromkeys(LARGE_FILES if size.large else (), ""))
        assert team.blue and team.green and team.red
        # Through the server, because the archive must know these rows.
        paths = size.patterns()
        for start in range(0, len(paths), 200):
            ends(hold(team.client("RedStone", timeout=600), *paths[start : start + 200], ttl="2h"))
        _seed_mail(team, size.messages)
        yield team


def commit_files(repository, count):
    for number in range(count):
        file = repository / f"pkg{number // 100}/module{number % 100}.py"
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"number = {number}\n")
    time.sleep(1)  # Git reads again each file that is as new as its index.
    git(repository, "add", "-A")
    git(repository, "commit", "-q", "--allow-empty", "-m", "Fill")


def _seed_mail(team, count):
    """Straight into the database: sending 10,000 messages would take the server half an hour."""
    if not count:
        return
    ids = {row["name"]: row["id"] for row in team.rows("agents")}
    team.server.execute(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?) "
        "INSERT INTO messages (project_id, sender_id, thread_id, subject, body_md, importance, "
        "ack_required, created_ts) SELECT 1, ?, 'old-' || (i / 10), 'Step ' || i, "
        "'Notes on step ' || i, 'normal', 0, datetime('now', (i - ?) || ' seconds') FROM n",
        count,
        ids["RedStone"],
        count,
    )
    team.server.execute(
        "INSERT INTO message_recipients (message_id, agent_id, kind) "
        "SELECT id, CASE id % 2 WHEN 0 THEN ? ELSE ? END, 'to' FROM messages",
        ids["BlueLake"],
        ids["GreenCastle"],
    )


def add_agents(team, count):
    # The fork runs out of generated names, and upstream takes no others.
    names = [f"Agent{n}" if team.server.kind == "fork" else None for n in range(count)]
    rows = [team.plain("register_agent", name=name, program="p", model="m") for name in names]
    return [team.client(row["name"], timeout=120) for row in rows]


def medians(contenders, rounds, *, warm_up=True):
    """Median seconds of each contender, taking turns so that drift hits all alike.

    A contender is a context manager that gives the action to time; its set-up and clean-up are
    not timed. One more round comes first, to warm up.
    """
    samples = {name: [] for name in contenders}
    for _ in range(min(rounds, MOST_ROUNDS or rounds) + warm_up):
        for name, contender in contenders.items():
            with contender() as action:
                started = time.perf_counter()
                action()
                samples[name].append(time.perf_counter() - started)
    return {name: statistics.median(times[warm_up:]) for name, times in samples.items()}


def ms(seconds):
    return f"{seconds * 1000:,.0f} ms"


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(title, *columns):
    print(f"\n### {title}\n")
    row(*columns)
    print("|" + "---|" * len(columns))
