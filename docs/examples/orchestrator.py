#!/usr/bin/env python3
"""Run six workers, each in a git worktree, over twenty tasks that overlap.

One worker is killed and one hangs, on purpose. Put your own tasks in TASKS, and your own agent in
`do`. The project must be bound, and its operator key must be in the variable that --key-env names.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import time
from collections import deque
from multiprocessing.connection import Connection, wait
from pathlib import Path

from agent_mail_adapter import Client, Holding
from agent_mail_adapter.admin import Admin

WORKERS = ("BlueLake", "GreenCastle", "RedStone", "PurpleBear", "BlackHill", "WhiteCreek")
FILES = [f"notes/{name}.txt" for name in "abcdef"]
# Every seventh task wants the whole folder, and would starve without a queue.
TASKS = {
    f"task-{n}": ["notes/**"] if n % 7 == 0 else [FILES[n % 6], FILES[(n + 2) % 6]]
    for n in range(1, 21)
}
FAULTS = {"task-4": "die", "task-11": "hang"}
LIMITS = {"ttl": "2m", "wait": "10m", "renew_up_to": "1h", "heartbeat": "6s"}


def git(folder: Path, *arguments: str) -> str:
    return subprocess.check_output(["git", "-C", folder, *arguments], text=True)


def do(task: str, fault: str | None, tree: Path, held: Holding) -> None:
    """Each task adds a line at the end of its files, where a missed hand-over would conflict."""
    (tree / "notes").mkdir(exist_ok=True)
    for name in FILES if TASKS[task] == ["notes/**"] else TASKS[task]:
        held.beat()
        with open(tree / name, "a", encoding="utf-8") as file:
            print(task, file=file)
    if fault == "die":
        os.kill(os.getpid(), 9)
    if fault == "hang":
        time.sleep(3600)


def work(name: str, tree: Path, line: Connection, key_env: str) -> None:
    del os.environ[key_env]  # Only the supervisor may evict.
    client = Client(project=tree, agent=name)
    client.register(program="orchestrator.py", model="none").raise_for_outcome()
    for task, fault in iter(line.recv, None):
        with client.holding(
            TASKS[task], exclusive=True, reason=task, on_lost=lambda: line.send("hung"), **LIMITS
        ) as held:
            for commit in dict.fromkeys(each.commit for each in held.behind if each.commit):
                git(tree, "merge", "--no-edit", commit)
                held.beat()
            client.check(TASKS[task], stop_if_behind=True).raise_for_outcome()
            do(task, fault, tree, held)
            git(tree, "add", "--all")
            held.beat()
            git(tree, "commit", "--message", task)
        line.send("done")


class Worker:
    def __init__(self, name: str, project: Path, folder: Path, key_env: str) -> None:
        self.name, self.project, self.tree, self.task = name, project, folder / name, ""
        git(project, "worktree", "add", "--quiet", "-b", name, str(self.tree))
        self.line, theirs = multiprocessing.Pipe()
        arguments = (name, self.tree, theirs, key_env)
        self.process = multiprocessing.Process(target=work, args=arguments, daemon=True)
        self.process.start()
        theirs.close()

    def report(self) -> str:
        try:
            return self.line.recv()
        except (EOFError, ConnectionError):
            return "died"

    def clear_up(self, cause: str) -> None:
        """Drop its half-done work first, so that the next holder finds none."""
        self.process.kill()
        self.process.join()
        git(self.tree, "reset", "--hard")
        git(self.tree, "clean", "--force", "-d")
        live = Client(project=self.project).reservations().raise_for_outcome().reservations
        if ids := [each.id for each in live if each.agent == self.name]:
            admin = Admin(project=self.project)
            terms = {"holder": self.name, "ids": ids, "note": f"It {cause} in {self.task}"}
            grant = admin.grant("evict", by="orchestrator", **terms).raise_for_outcome().grant
            admin.evict(grant=grant, **terms).raise_for_outcome()

    def has_committed(self) -> bool:
        return git(self.tree, "log", "-1", "--format=%s").strip() == self.task


def supervise(workers: list[Worker]) -> list[str]:
    """Hand out tasks until all are done or no worker is left, and return those not done."""
    tasks, faults, idle = deque(TASKS), dict(FAULTS), list(workers)
    busy: dict[object, Worker] = {}
    while busy or (tasks and idle):
        while tasks and idle:
            worker = idle.pop(0)
            worker.task, busy[worker.line] = tasks.popleft(), worker
            worker.line.send((worker.task, faults.pop(worker.task, None)))
        for line in wait([each.line for each in busy.values()]):
            worker = busy.pop(line)
            print(f"{worker.task}: {worker.name} {(report := worker.report())}", flush=True)
            if report == "done":
                idle.append(worker)
                continue
            worker.clear_up(report)
            if not worker.has_committed():
                tasks.appendleft(worker.task)
    return list(tasks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--project", type=Path, required=True, help="Its absolute path.")
    parser.add_argument("--worktrees", type=Path, required=True, help="A folder to make them in.")
    parser.add_argument("--key-env", required=True, help="The operator key's variable.")
    given = parser.parse_args()
    if given.key_env not in os.environ:
        parser.error("--key-env names a variable that is not set")
    folder = given.worktrees.resolve()
    if undone := supervise([Worker(n, given.project, folder, given.key_env) for n in WORKERS]):
        sys.exit(f"No worker is left for {', '.join(undone)}.")
    for name in WORKERS:
        git(given.project, "merge", "--no-edit", name)
    print(f"{len(TASKS)} tasks are done, and {len(WORKERS)} branches are merged.")


if __name__ == "__main__":
    main()
