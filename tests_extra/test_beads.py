"""The example workers, with the real `bd` and real servers."""

import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.servers import RealServer
from tests.support.team import CHECKOUT, Team, ends, hold

FIXTURE = Path(__file__).with_name("beads")
EXAMPLES = CHECKOUT / "docs" / "examples"
WORKERS = {
    "python": [sys.executable, EXAMPLES / "beads_worker.py"],
    "bash": [EXAMPLES / "beads_worker.sh"],
}
CREW = {"BlueLake": "python", "GreenCastle": "bash", "PurpleBear": "python"}
ALONE = "--beads-alone-if-down"
PATIENCE = 180

each_worker = pytest.mark.parametrize("kind", WORKERS)


@pytest.fixture(scope="module")
def search_path():
    bd = subprocess.check_output([CHECKOUT / "scripts" / "install_beads.sh"], text=True).strip()
    # Only `bd` is wanted from its folder, so that comes last unless it is on the path already.
    return os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], bd])


@pytest.fixture(scope="module")
def beads(search_path, tmp_path_factory):
    """The variables with which `bd` reaches a throwaway database."""
    folder = tmp_path_factory.mktemp("beads")
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        ports = [str(listener.getsockname()[1]) for listener in (a, b)]
    variables = {"PATH": search_path, "HOME": str(folder)}
    script = FIXTURE / "beads-db.sh"
    subprocess.run([script, "start", folder, *ports], env=variables, check=True)
    yield variables | {
        "BEADS_DIR": str(folder / "repo" / ".beads"),
        "BEADS_DOLT_SERVER_PORT": ports[0],
        "BEADS_DOLT_AUTO_START": "0",
    }
    subprocess.run([script, "stop", folder], check=True)


@pytest.fixture(scope="module")
def own_servers():
    """Apart from the shared ones, because these tests stop them."""
    with ExitStack() as stack:
        yield {kind: stack.enter_context(RealServer(kind)) for kind in ("fork", "upstream")}


@pytest.fixture
def shop(request, beads, own_servers, tmp_path):
    server = own_servers[getattr(request, "param", "upstream")]
    server.start()
    if server.kind == "fork":  # There a name has one project, and a restart renames namesakes.
        server.read("projects")
        server.execute("UPDATE agents SET is_active = 0, name = 'Gone' || id")
    shop = Shop(server, tmp_path, beads)
    yield shop
    for worker in shop.started:
        worker.kill()
        worker.communicate()
    (shop.folder / "hold").unlink(missing_ok=True)
    if issues := shop.issues():
        shop.bd("delete", *issues, "--force")


class Shop(Team):
    def __init__(self, server, folder, beads):
        super().__init__(server, folder)
        self.variables = beads | {"AMA_HOME": str(self.home)}
        self.started = []
        self.lead = self.red
        (self.folder / "runs").touch()

    def bd(self, *arguments):
        command = ["bd", *arguments, "--json"]
        return json.loads(subprocess.check_output(command, env=self.variables, cwd=self.repo))

    def add(self, title, *paths, priority=2):
        labels = [f"--labels=path:{path}" for path in paths]
        return self.bd("create", f"--title={title}", f"--priority={priority}", *labels)["id"]

    def add_twenty(self):
        """Every fifth wants the same files, under patterns that the servers think apart."""
        shared = ("src/shared/**", "src/shared/a.py")
        return [
            self.add(f"Task {n}", f"src/{n}.py" if n % 5 else shared[n % 2], priority=n // 7)
            for n in range(20)
        ]

    def issues(self):
        return {issue["id"]: issue for issue in self.bd("list", "--all", "--limit", "0")}

    def runs(self):
        return [json.loads(line) for line in (self.folder / "runs").read_text().splitlines()]

    def start(self, kind, *options, agent="BlueLake", notify="RedStone", rounds=200):
        terms = {"project": self.repo, "agent": agent, "notify": notify, "rounds": rounds}
        given = [f"--{name}={value}" for name, value in terms.items()]
        job = [FIXTURE / "job.sh", self.folder]
        command = [*WORKERS[kind], *given, "--ttl", "10m", "--pause", "0.5", *options, "--", *job]
        with (self.folder / f"{agent}.log").open("w") as log:
            worker = subprocess.Popen(
                command, env=self.variables, stdout=subprocess.PIPE, stderr=log
            )
        self.started.append(worker)
        return worker

    def report(self, worker):
        """The worker's statistics, with its exit status and what it said."""
        report = json.loads(worker.communicate(timeout=PATIENCE)[0])
        said = (self.folder / f"{report['agent']}.log").read_text()
        return report | {"status": worker.returncode, "said": said}

    def work(self, kind, *options, **terms):
        return self.report(self.start(kind, *options, **terms))

    def crew(self, *options, halfway=None):
        if halfway:
            (self.folder / "hold").touch()
        workers = [self.start(kind, *options, agent=agent) for agent, kind in CREW.items()]
        if halfway:
            self.await_second_half()
            halfway()
            (self.folder / "hold").unlink()
        return list(map(self.report, workers))

    def await_second_half(self):
        deadline = time.monotonic() + PATIENCE
        while (self.folder / "runs").read_text().count("\n") <= 10:
            assert time.monotonic() < deadline
            assert any(worker.poll() is None for worker in self.started)
            time.sleep(0.05)

    def subjects(self, id):
        return [row["subject"] for row in self.messages(id)]

    def assert_each_done_once(self, ids, reports):
        runs, issues = self.runs(), self.issues()
        assert Counter(run["ISSUE_ID"] for run in runs) == Counter(ids)
        closed = {id: i["assignee"] for id, i in issues.items() if i["status"] == "closed"}
        assert closed == {run["ISSUE_ID"]: run["AGENT_NAME"] for run in runs}
        assert len(issues) == sum(report["done"] for report in reports) == len(ids)
        assert not (self.folder / "collided").exists()


def shows(report, **expected):
    assert {name: report[name] for name in expected} == expected, report["said"]


@pytest.mark.parametrize("shop", ["fork"], indirect=True)
def test_three_workers_drain_twenty_issues(shop):
    ids = shop.add_twenty()
    reports = shop.crew()
    shop.assert_each_done_once(ids, reports)
    for report in reports:
        shows(report, status=0, ended="no_ready_work", without_mail=0, may_hold=False)
        assert report["done"]
    for id in ids:
        assert shop.subjects(id) == [f"[{id}] Starting", f"[{id}] Done"]
    assert {row["reason"] for row in shop.rows("file_reservations")} == set(ids)
    assert shop.live() == []


@pytest.mark.parametrize("shop", ["fork"], indirect=True)
def test_otherwise_they_stop_and_a_later_run_does_the_rest(shop):
    ids = shop.add_twenty()
    first = shop.crew(halfway=shop.server.stop)
    for report in first:
        assert report["status"] in (14, 15)
        assert "Agent Mail is down; stopping" in report["said"]
    issues = shop.issues().values()
    waiting = [issue for issue in issues if issue["status"] != "closed"]
    assert 7 <= len(waiting) <= 9
    assert {(issue["status"], issue.get("assignee")) for issue in waiting} == {("open", None)}

    shop.server.start()
    assert shop.live()
    for agent in CREW:  # As docs/orchestrators.md says to do after an outage.
        for write in shop.client(agent).status().unresolved:
            shop.client(agent).abandon(write=write.id)
    second = shop.crew()
    shop.assert_each_done_once(ids, first + second)
    assert {run["ISSUE_RESERVED"] for run in shop.runs()} == {"1"}
    assert shop.live() == []


@each_worker
def test_on_a_conflict_it_takes_other_work_for_a_bounded_time(shop, kind):
    ends(hold(shop.lead, "src/auth/login.py"))
    ends(hold(shop.blue, "docs/guide.md", reason="not the worker's"))
    taken, free = shop.add("Taken", "src/auth/**", priority=0), shop.add("Free", "-a b.py")
    report = shop.work(kind, rounds=2)
    shows(report, status=0, ended="round_limit", rounds=2, done=1, conflicts=2)
    assert "RedStone" in report["said"]
    assert [(run["ISSUE_ID"], run["ISSUE_PATHS"]) for run in shop.runs()] == [(free, "-a b.py")]
    issue = shop.issues()[taken]
    assert (issue["status"], issue.get("assignee"), shop.subjects(taken)) == ("open", None, [])
    assert shop.live() == [("RedStone", "src/auth/login.py"), ("BlueLake", "docs/guide.md")]


@each_worker
def test_follow_ups_are_filed_and_failures_are_not_tried_again(shop, kind):
    finds, fails = shop.add("Finds $(more) 'é'"), shop.add("Fails", "src/a.py")
    outside = shop.add("Outside", "../elsewhere")
    shows(shop.work(kind), status=1, ended="no_ready_work", done=2, failed=2, follow_ups=1)
    issues = shop.issues()
    [new] = issues.keys() - {finds, fails, outside}
    assert issues[new]["title"] == f'--après "{finds}" $(x)'
    [link] = shop.bd("show", new)[0]["dependencies"]
    assert (link["id"], link["dependency_type"]) == (finds, "discovered-from")
    titles = {run["ISSUE_ID"]: run["ISSUE_TITLE"] for run in shop.runs()}
    assert titles == {id: issues[id]["title"] for id in (finds, fails, new)}
    assert issues[fails]["status"] == issues[outside]["status"] == "blocked"
    assert "status 3" in issues[fails]["notes"]
    assert shop.subjects(fails) == [f"[{fails}] Starting", f"[{fails}] Failed"]
    assert shop.live() == []


@each_worker
def test_a_refusal_is_not_taken_for_an_outage(shop, kind):
    id = shop.add("Task", "src/a.py")
    report = shop.work(kind, ALONE, notify="GoldHawk")
    shows(report, status=16, ended="agent_mail", done=0, may_hold=False)
    assert "GoldHawk is not registered" in report["said"]
    assert (shop.issues()[id]["status"], shop.runs(), shop.live()) == ("open", [], [])


@each_worker
def test_broken_beads_is_not_taken_for_no_work(shop, kind):
    worker = shop.variables
    shop.variables = worker | {"BEADS_DIR": str(shop.folder / "absent")}
    report = shop.work(kind)
    shop.variables = worker
    shows(report, status=1, ended="beads")


def work_through(shop, kind, rewrite):
    """`bd` 0.62.0 has no envelope, so its real answers pass through this jq filter."""
    variables = shop.variables
    wrapper = shop.folder / "wrapper" / "bd"
    wrapper.parent.mkdir()
    real = shlex.quote(shutil.which("bd", path=variables["PATH"]))
    wrapper.write_text(
        f'#!/bin/bash\nset -o pipefail\n[[ " $* " == *" --json "* ]] || exec {real} "$@"\n'
        f'{real} "$@" | jq {shlex.quote(rewrite)}\n'
    )
    wrapper.chmod(0o755)
    path = os.pathsep.join([str(wrapper.parent), variables["PATH"]])
    shop.variables = variables | {"PATH": path, "BD_JSON_ENVELOPE": "1"}
    report = shop.work(kind, rounds=5)
    shop.variables = variables
    return report


@each_worker
def test_answers_in_the_envelope_of_bd_2_are_read(shop, kind):
    ids = [shop.add("First", "src/a.py"), shop.add("Second", "src/b.py")]
    report = work_through(shop, kind, "{schema_version: 1, data: .}")
    shows(report, status=0, ended="no_ready_work", rounds=3, lost_claims=0)
    shop.assert_each_done_once(ids, [report])
    assert {run["ISSUE_PATHS"] for run in shop.runs()} == {"src/a.py", "src/b.py"}


@each_worker
def test_an_unknown_answer_is_not_taken_for_no_work(shop, kind):
    id = shop.add("Task", "src/a.py")
    report = work_through(shop, kind, "{}")
    shows(report, status=1, ended="beads", done=0)
    assert "unknown answer" in report["said"]
    assert shop.issues()[id]["status"] == "open"


@each_worker
def test_an_interrupted_worker_releases_and_keeps_its_claim(shop, kind):
    id = shop.add("Task", "src/a.py")
    (shop.folder / "runs").write_text("{}\n" * 10)
    (shop.folder / "hold").touch()
    worker = shop.start(kind)
    shop.await_second_half()
    worker.terminate()
    (shop.folder / "hold").unlink()
    shows(shop.report(worker), status=130, ended="interrupted", done=0, may_hold=False)
    assert (shop.issues()[id]["status"], shop.live()) == ("in_progress", [])


# Last, so that its server need not start again.
def test_told_to_they_go_on_when_the_server_dies_halfway(shop):
    ids = shop.add_twenty()
    reports = shop.crew(ALONE, halfway=shop.server.kill)
    shop.assert_each_done_once(ids, reports)
    unreserved = [run for run in shop.runs() if run["ISSUE_RESERVED"] == "0"]
    assert 7 <= len(unreserved) == sum(report["without_mail"] for report in reports) <= 9
    for report in reports:
        shows(report, status=0, ended="no_ready_work")
        # A worker that had no issue left when the server died has nothing to report.
        if report["without_mail"]:
            assert "Agent Mail is down; going on with Beads alone" in report["said"]
