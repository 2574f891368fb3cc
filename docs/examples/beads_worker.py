#!/usr/bin/env python3
"""Take ready issues from Beads and run a command for each, coordinating through Agent Mail.

Beads decides who has an issue, and Agent Mail who has its files. See docs/orchestrators.md.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from agent_mail_adapter import Client, Outcome, OutcomeError

MARKER = ".beads/issues/"
DOWN = (Outcome.UNAVAILABLE, Outcome.DEGRADED)
COUNTS = ("rounds", "done", "failed", "follow_ups", "conflicts", "lost_claims", "without_mail")

Issue = dict[str, Any]


class UnknownAnswer(Exception):
    """What `bd` printed is no list of issues."""


def issues_in(output: bytes) -> list[Issue]:
    try:
        answer = json.loads(output)
    except ValueError:
        raise UnknownAnswer(output) from None
    # The envelope of BD_JSON_ENVELOPE=1, which is announced as the default of bd 2.0.
    if isinstance(answer, dict) and {"schema_version", "data"} <= answer.keys():
        answer = answer["data"]
    issues = answer if isinstance(answer, list) else [] if answer is None else [answer]
    if not all(isinstance(issue, dict) and "id" in issue for issue in issues):
        raise UnknownAnswer(output)
    return issues


def paths_of(issue: Issue) -> list[str]:
    labels = issue.get("labels") or ()
    return [label.removeprefix("path:") for label in labels if label.startswith("path:")]


class Worker:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.agent: str = options.agent
        self.mail = Client(project=options.project, agent=self.agent)
        self.counts = dict.fromkeys(COUNTS, 0)
        self.joined = False
        self.may_hold = False

    def say(self, text: str) -> None:
        print(f"{self.agent}: {text}", file=sys.stderr, flush=True)

    def bd(self, *arguments: str) -> bytes:
        command = ["bd", *arguments, "--json", "--actor", self.agent]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True)
        return done.stdout

    def run(self) -> str:
        """Work for a bounded number of rounds, on at most one issue in each."""
        self.unless_down(self.join)
        for _ in range(self.options.rounds):
            self.counts["rounds"] += 1
            ready = issues_in(self.bd("ready", "--unassigned", "--limit", "0"))
            if not ready:
                return "no_ready_work"
            if not any(self.attempt(issue) for issue in ready):
                time.sleep(self.options.pause)
        return "round_limit"

    def unless_down(self, step: Callable[..., None], *arguments: Any) -> bool:
        """Whether a step with Agent Mail was done. Only when told to do we go on without it."""
        try:
            step(*arguments)
        except OutcomeError as error:
            if not (self.options.beads_alone_if_down and error.receipt.outcome in DOWN):
                raise
            self.say(f"Agent Mail is down; going on with Beads alone. {error.receipt.summary}")
            return False
        return True

    def join(self) -> None:
        if not self.joined:
            self.mail.register(program="beads-worker", model="none").raise_for_outcome()
            self.release()  # What an earlier run under this name could not.
            self.joined = True

    def release(self) -> None:
        """Release this worker's rows for issues, also those whose reply was lost."""
        listed = self.mail.reservations().raise_for_outcome().reservations
        mine = [row for row in listed if row.agent.lower() == self.agent.lower()]
        issues = {row.reason for row in mine if row.path == MARKER + row.reason}
        if ids := [row.id for row in mine if row.reason in issues]:
            self.mail.release(ids).raise_for_outcome()
        self.may_hold = False

    def claim(self, id: str) -> bool:
        # The list may be stale, and claiming a closed issue would reopen it.
        if issues_in(self.bd("show", id))[0]["status"] != "open":
            return False
        try:
            self.bd("update", id, "--claim")
        except subprocess.CalledProcessError:
            # A lost claim and a fault look alike, so ask who has it.
            return bool(issues_in(self.bd("show", id))[0].get("assignee") == self.agent)
        return True

    def announce(self, issue: Issue, news: str) -> None:
        id = issue["id"]
        body = "\n".join([issue["title"], *(f"- {path}" for path in paths_of(issue))])
        sent = self.mail.send(
            thread=id, to=self.options.notify, subject=f"[{id}] {news}", body=body
        )
        sent.raise_for_outcome()

    def begin(self, issue: Issue) -> None:
        self.join()
        paths = [MARKER + issue["id"], *paths_of(issue)]
        held = self.mail.reserve(paths, ttl=self.options.ttl, exclusive=True, reason=issue["id"])
        # A call that was beaten in a race, or not answered, may have left rows too.
        self.may_hold |= bool(held.reservations or held.left) or held.outcome is Outcome.DEGRADED
        held.raise_for_outcome()
        self.announce(issue, "Starting")

    def finish(self, issue: Issue, news: str) -> None:
        self.release()
        try:
            self.announce(issue, news)
        except OutcomeError as error:
            if error.receipt.outcome is not Outcome.CONFLICT:
                raise
            self.say(f"{issue['id']}: the result was not announced. {error.receipt.summary}")

    def attempt(self, issue: Issue) -> bool:
        """False if the issue is not to be had now, so that other work is taken."""
        id = issue["id"]
        if not self.claim(id):
            self.counts["lost_claims"] += 1
            return False
        try:
            coordinated = self.unless_down(self.begin, issue)
        except OutcomeError as error:
            receipt = error.receipt
            if any(fault.field.startswith("paths") for fault in receipt.errors):
                self.block(id, receipt.summary)
                return True
            self.bd("update", id, "--status", "open", "--assignee", "")
            if receipt.outcome is not Outcome.CONFLICT:
                raise
            self.counts["conflicts"] += 1
            self.say(f"{id} given back. {receipt.summary}")
            if self.may_hold:
                self.unless_down(self.release)
            return False
        self.counts["without_mail"] += not coordinated
        news = self.work(issue, coordinated)
        if coordinated:
            self.unless_down(self.finish, issue, news)
        return True

    def work(self, issue: Issue, coordinated: bool) -> str:
        id = issue["id"]
        with tempfile.TemporaryDirectory() as folder:
            follow_ups = Path(folder, "follow-ups")
            follow_ups.touch()
            environment = os.environ | {
                "AMA_PROJECT": self.options.project,
                "AGENT_NAME": self.agent,
                "ISSUE_ID": id,
                "ISSUE_TITLE": issue["title"],
                "ISSUE_PATHS": "\n".join(paths_of(issue)),
                "ISSUE_RESERVED": str(int(coordinated)),
                "FOLLOW_UP_FILE": str(follow_ups),
            }
            status = subprocess.call(
                self.options.command, env=environment, stdin=subprocess.DEVNULL, stdout=sys.stderr
            )
            titles = follow_ups.read_text("utf-8-sig", "replace").split("\n")
        for title in filter(None, map(str.strip, titles)):
            self.bd("create", f"--title={title}", "--deps", f"discovered-from:{id}")
            self.counts["follow_ups"] += 1
        if status:
            self.block(id, f"The command exited with status {status}.")
            return "Failed"
        self.bd("close", id, "--reason", f"Done by {self.agent}")
        self.counts["done"] += 1
        self.say(f"{id} done.")
        return "Done"

    def block(self, id: str, why: str) -> None:
        """Given back, the issue would fail again in every worker."""
        self.bd("update", id, "--status", "blocked", f"--append-notes={why}")
        self.counts["failed"] += 1
        self.say(f"{id} blocked. {why}")

    def leave(self, ended: str) -> None:
        if self.may_hold:
            try:
                self.release()
            except OutcomeError:
                self.say("Reservations may be left; they end with their TTL or the next run.")
        report = {"agent": self.agent, "ended": ended, "may_hold": self.may_hold}
        print(json.dumps(report | self.counts))


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--project", required=True, metavar="ABS", help="the bound repository")
    add("--agent", required=True, metavar="NAME", help="a name that no other worker has")
    add("--notify", required=True, metavar="NAME", action="append", help="who is told; repeats")
    add("--rounds", required=True, metavar="N", type=int, help="at most one issue in each")
    add("--ttl", required=True, metavar="D", help="longer than the command takes, such as 20m")
    add("--pause", default=5, metavar="S", type=float, help="after a round that took nothing")
    add("--beads-alone-if-down", action="store_true", help="go on without Agent Mail")
    add("command", nargs="+", help="after --; it runs in the project")
    options = parser.parse_args()
    if options.rounds < 1 or not 0 <= options.pause < float("inf"):
        parser.error("--rounds must be at least 1, and --pause a number of seconds")
    if not (os.path.isabs(options.project) and os.path.isdir(options.project)):
        parser.error("--project must be the absolute path of a folder")
    os.chdir(options.project)
    for program in ("bd", options.command[0]):
        if not shutil.which(program):
            parser.error(f"{program} is not found")
    return options


def main() -> int:
    worker = Worker(parse())
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        ended = worker.run()
        status = int(worker.counts["failed"] > 0)
    except OutcomeError as error:
        outcome = error.receipt.outcome
        cause = "Agent Mail is down" if outcome in DOWN else f"Agent Mail said {outcome}"
        worker.say(f"{cause}; stopping. {error.receipt.summary}")
        ended, status = "agent_mail", outcome.exit_status
    except subprocess.CalledProcessError as error:
        worker.say(f"Beads failed; stopping. {os.fsdecode(error.stderr or error.stdout).strip()}")
        ended, status = "beads", 1
    except UnknownAnswer as error:
        worker.say(f"Beads gave an unknown answer; stopping. {os.fsdecode(error.args[0]).strip()}")
        ended, status = "beads", 1
    except KeyboardInterrupt:
        ended, status = "interrupted", 130
    worker.leave(ended)
    return status


if __name__ == "__main__":
    sys.exit(main())
