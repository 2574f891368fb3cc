"""The example orchestrator, run as it is on a real server."""

import os
import runpy
import subprocess
import sys
from collections import Counter

import pytest

from agent_mail_adapter import Receipt
from tests.admin.support import KEY, KEY_VARIABLE, with_operator
from tests.support.servers import git
from tests.support.team import CHECKOUT

pytestmark = pytest.mark.slow

EXAMPLE = CHECKOUT / "docs" / "examples" / "orchestrator.py"


def test_six_workers_do_twenty_tasks_though_one_dies_and_one_hangs(
    shared_servers, tmp_path, monkeypatch
):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    team, example = with_operator(shared_servers("upstream"), tmp_path), runpy.run_path(EXAMPLE)
    tasks, files = example["TASKS"], example["FILES"]
    assert len(EXAMPLE.read_text().splitlines()) < 150
    assert (len(tasks), len(example["WORKERS"])) == (20, 6)
    git(team.repo, "config", "user.name", "Test")
    git(team.repo, "config", "user.email", "test@example.invalid")
    options = ["--project", team.repo, "--worktrees", tmp_path / "trees", "--key-env", KEY_VARIABLE]
    done = subprocess.run(
        [sys.executable, EXAMPLE, *options],
        env=os.environ | team.environment(),
        capture_output=True,
        text=True,
        timeout=170,
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    reports = {(line.split(":")[0], line.split()[-1]) for line in done.stdout.splitlines()}
    assert {("task-4", "died"), ("task-11", "hung")} <= reports

    commits = git(team.repo, "log", "--no-merges", "--format=%s").split()
    assert Counter(commits) == Counter(["Start", *tasks])
    assert git(team.repo, "branch", "--no-merged").strip() == ""
    for name in files:
        wanted = [task for task, paths in tasks.items() if {name, "notes/**"} & {*paths}]
        assert sorted((team.repo / name).read_text().split()) == sorted(wanted)
    assert team.live() == []

    entries = [each.entry for each in team.client().audit_export()]
    receipts = [Receipt.model_validate(each["receipt"]) for each in entries if "receipt" in each]
    grants = [receipt for receipt in receipts if receipt.operation == "reserve"]
    assert {receipt.outcome for receipt in grants} == {"ok"}
    # Nobody starves: whoever was left waiting by a grant had come after the call that got it.
    left_waiting = [(grant, waiter) for grant in grants for waiter in grant.waiting]
    assert any(waiter.paths == ("notes/**",) for _, waiter in left_waiting)
    assert all(waiter.since > grant.started_at for grant, waiter in left_waiting)
